//! The workers of the work queue.

use super::Crew;
use crate::client::{Client, Pulled};
use crate::history::{Ack, Delivery};
use crate::streams::{Stream, WORKERS};

impl Crew {
    pub(super) async fn take_jobs(&self, client: &Client) -> Option<()> {
        let (recorder, mut success) = (self.recorder(), None);
        let pulled = recorder.now();
        let mut pull = client.pull(Stream::Jobs.name(), WORKERS, 3).await;
        while let Some(Pulled { message, seq, .. }) = pull.next().await {
            recorder.read(Stream::Jobs, seq, &message.subject, &message.payload);
            recorder.history().deliveries.push(Delivery { seq, server: client.server, pulled });
            // Some are dropped, and must come again.
            if self.below(20) == 0 {
                continue;
            }
            let answer = client.nats.request(message.reply?, "+ACK".into()).await;
            let is_confirmed = answer.is_ok_and(|it| it.status.is_none() && it.payload.is_empty());
            let confirmed = is_confirmed.then(|| recorder.now());
            recorder.history().acks.push(Ack { seq, confirmed });
            success = success.or(confirmed.map(drop));
        }
        success
    }
}
