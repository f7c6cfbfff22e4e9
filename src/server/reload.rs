//! Puts new options in force on a running server.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use super::{Server, identity, lock, revocation, survey};
use crate::identity::Identity;
use crate::options::Options;
use crate::shard::Word;

impl Server {
    /// Changes everything or nothing, and returns when every shard has done its part. The caller
    /// has checked that `options` differ only in what can change.
    pub(crate) fn reload(&self, options: Options) -> Result<(), String> {
        let options = Arc::new(options);
        // The steps that can fail come first, and only the last of them changes anything.
        let earlier = lock(&self.current).ocsp.clone();
        let ocsp = revocation::follow(&earlier, &options, &self.fatal.0)?;
        self.authority.as_ref().expect("a running server has one").reload(options.clone())?;

        let mut current = lock(&self.current);
        let Identity { id, sequence, addresses, .. } = (*current.identity).clone();
        let mut renamed = identity(id, &options, &self.entrances, &self.link_addresses);
        if addresses.is_withdrawn {
            renamed.addresses.withdraw();
        }
        let renamed = Arc::new(Identity { sequence, ..renamed });
        (current.identity, current.loaded) = (renamed.clone(), SystemTime::now());
        current.ocsp = ocsp;
        drop(current);
        self.mailboxes.iter().for_each(|shard| shard.tell(Word::Rename(renamed.clone())));

        self.max_connections.store(options.limits.max_connections, Ordering::Relaxed);
        self.shed_connections_above(options.limits.max_connections);
        Ok(())
    }

    /// Takes them from the fullest shards.
    fn shed_connections_above(&self, limit: usize) {
        let reports = survey(&self.mailboxes, None).expect("there is no deadline");
        let mut kept: Vec<_> = reports.iter().map(|report| report.connections).collect();
        for _ in limit..kept.iter().sum() {
            *kept.iter_mut().max().expect("there is a shard") -= 1;
        }
        for ((shard, report), kept) in self.mailboxes.iter().zip(reports).zip(kept) {
            shard.tell(Word::Shed(report.connections - kept));
        }
        survey(&self.mailboxes, None);
    }
}
