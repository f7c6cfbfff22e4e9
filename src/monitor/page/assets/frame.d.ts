// What `page/frame` answers. `../frame.rs` has the meaning of each field.

export interface Flow {
  in_msgs: number;
  out_msgs: number;
  in_bytes: number;
  out_bytes: number;
}

/** The part of a frame that is kept for the charts. */
export interface Point extends Flow {
  time: number;
  has_rates: boolean;
  no_interest: number;
  stored: number;
  delivered: number;
  flush: number | null;
  cpu: number;
  memory: number;
  connections: number;
  subscriptions: number;
  pending_bytes: number;
  shards: { cpu: number | null; load: number; connections: number; msgs: number }[];
}

export interface Frame extends Point {
  server: {
    id: string;
    name: string;
    cluster: string;
    version: string;
    uptime: number;
    has_jetstream: boolean;
  };
  counts: Record<string, number>;
  warnings: Warning[];
  clients: Busiest<Client>;
  links: Busiest<Link>;
  streams: Busiest<Stream>;
  consumers: Busiest<Consumer>;
}

export interface Warning {
  kind: string;
  summary: string;
  advice: string;
  account?: string;
  stream?: string;
  consumer?: string;
  cid?: number;
  shard?: number;
  subjects?: { account: string; subject: string }[];
}

export interface Busiest<Row> {
  total: number;
  rows: Row[];
}

export interface Client extends Flow {
  cid: number;
  name: string;
  account: string;
  address: string;
  shard: number;
  subscriptions: number;
  pending_bytes: number;
}

export interface Link extends Flow {
  cid: number;
  kind: string;
  name: string;
  account: string;
  shard: number;
  round_trip: number | null;
  pending_bytes: number;
}

export interface Stream {
  account: string;
  name: string;
  shard: number;
  is_leading: boolean;
  stored: number;
  messages: number;
  bytes: number;
  consumers: number;
}

export interface Consumer {
  account: string;
  stream: string;
  name: string;
  is_leading: boolean;
  delivered: number;
  pending: number;
  ack_pending: number;
  redelivered: number;
}

/** What the charts show: some points, the times at their edges, and the point to read out. */
export interface Scene {
  points: Point[];
  from: number;
  to: number;
  chosen: Point;
  is_pointed_at: boolean;
}
