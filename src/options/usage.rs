//! The text of `--help`.

pub(crate) fn usage(program: &str) -> String {
    format!(
        "\
Usage: {program} [options]
       {program} check [-c <file>] <dir>   Verify a store that no server has open
       {program} doctor [options]          Check this machine for a server with those options
       {program} import [-c <file>] [--skip-damage] <from> <to>
                                     Make a store from that of a stopped nats-server

Server:
    -c, --config <file>              Configuration file; flags override it
    -t                               Check the configuration and exit
    -a, --addr, --net <host>         Address to listen on (default: 0.0.0.0)
    -p, --port <port>                Port for clients; -1 picks a free one (default: 4222)
    -m, --http_port <port>           Port for HTTP monitoring; -1 picks a free one
    -ms, --https_port <port>         The same, for HTTPS
    -n, --name, --server_name <name> Name of this server (default: its id)
        --client_advertise <address> Host, or host:port, to tell clients
    -P, --pid <file>                 Write the process id to this file
        --ports_file_dir <dir>       Write <program>_<pid>.ports in this directory
    -sl, --signal <signal>[=<pid>]   Send reload, reopen, ldm, term, quit or stop to a running
                                     server, named by its process id or pid file

JetStream:
    -js, --jetstream                 Enable JetStream
    -sd, --store_dir <dir>           Keep its data in this directory (default: a temporary one)

Authorization:
        --user <user>                User that clients must log in as
        --pass <password>            Its password, or a bcrypt hash of it
        --auth <token>               Token that clients must give

TLS:
        --tls                        Require TLS of clients
        --tlscert <file>             The server's certificate
        --tlskey <file>              Its private key
        --tlsverify                  Require a certificate of each client
        --tlscacert <file>           The authorities that may sign those
        --help_tls                   Show the settings of the tls block

Cluster:
        --cluster <url>              Where to accept routes: nats://[user:password@]host:port
        --cluster_listen <url>       The same
        --routes <urls>              Servers to make routes to, with commas between
        --cluster_name <name>        Name of the cluster (default: one is made up)
        --cluster_advertise <addr>   Host, or host:port, to tell other servers
        --no_advertise               Do not tell clients where the other servers are
        --connect_retries <count>    Times to retry a server that was only learned of

Shards:
        --shards <count>             Number of shards (default: one for each CPU)
        --cpus <list>                CPUs to run them on, such as 0-3,8 (default: all allowed)

Logging:
    -l, --log <file>                 Log to this file
        --log_size_limit <bytes>     Start a new file beyond this size (default: no limit)
    -s, --syslog                     Log to this machine's syslog
    -r, --remote_syslog <url>        Or to udp://host:port, tcp://host:port or unix:///path
    -T, --logtime                    Put the time on each line (default: true)
        --logtime_utc                Give that time in UTC
    -D, --debug                      Log debugging detail
    -V, -VV, --trace                 Log the protocol
    -DV, -DVV                        Both
        --max_traced_msg_len <bytes> Cut traced payloads to this length (default: no limit)

Other:
    -h, --help                       Show this text
    -v, --version                    Show the version

A flag takes one dash or two. To turn a switch off, write it like -T=false.
"
    )
}
