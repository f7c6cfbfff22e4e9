//! Storage's disk, on a shard's ring and its helper thread.

use std::any::Any;
use std::path::Path;
use std::rc::Rc;

use midge_shards::Core;
use midge_shards::files::{self, Files};
use midge_storage::disk::{Blocking, Buffer, Descriptor, Disk, File, Open, Pending};
use midge_storage::jobs::block_on;

pub struct Direct(Files);

impl Direct {
    pub fn new(core: &Core) -> Self {
        Self(core.files())
    }

    fn offload<T: Send + 'static>(
        &self,
        path: &Path,
        operation: impl FnOnce(&Blocking, &Path) -> Pending<T> + Send + 'static,
    ) -> Pending<T> {
        let path = path.to_owned();
        Box::pin(self.0.offload(move || block_on(operation(&Blocking, &path))))
    }
}

impl Disk for Direct {
    fn open(&self, path: &Path, how: Open) -> Pending<Rc<dyn File>> {
        let (files, path) = (self.0.clone(), path.to_owned());
        let opening = files.offload(move || Descriptor::open(&path, how));
        Box::pin(async move {
            let Descriptor { file, is_direct } = opening.await?;
            Ok(Rc::new(DirectFile { file: files.adopt(file), is_direct }) as Rc<dyn File>)
        })
    }

    fn list(&self, directory: &Path) -> Pending<Vec<String>> {
        self.offload(directory, Blocking::list)
    }

    fn make_directory(&self, directory: &Path) -> Pending<()> {
        self.offload(directory, Blocking::make_directory)
    }

    fn flush_directory(&self, directory: &Path) -> Pending<()> {
        self.offload(directory, Blocking::flush_directory)
    }

    fn rename(&self, from: &Path, to: &Path) -> Pending<()> {
        let to = to.to_owned();
        self.offload(from, move |disk, from| disk.rename(from, &to))
    }

    fn remove(&self, path: &Path) -> Pending<()> {
        self.offload(path, Blocking::remove)
    }

    fn lock(&self, directory: &Path) -> Pending<Box<dyn Any + Send + Sync>> {
        self.offload(directory, Blocking::lock)
    }
}

struct DirectFile {
    file: files::File,
    is_direct: bool,
}

impl File for DirectFile {
    fn is_direct(&self) -> bool {
        self.is_direct
    }

    fn size(&self) -> Pending<u64> {
        Box::pin(self.file.offload(|file| Ok(file.metadata()?.len())))
    }

    fn read(&self, offset: u64, buffer: Buffer) -> Pending<Buffer> {
        let reading = self.file.read(offset, buffer);
        Box::pin(async move {
            let (mut buffer, length) = reading.await?;
            buffer.resize(length);
            Ok(buffer)
        })
    }

    fn write(&self, offset: u64, buffer: Rc<Buffer>) -> Pending<()> {
        Box::pin(self.file.write(offset, buffer))
    }

    fn write_and_flush(&self, offset: u64, buffer: Rc<Buffer>) -> Pending<()> {
        Box::pin(self.file.write_and_flush(offset, buffer))
    }

    fn flush(&self) -> Pending<()> {
        Box::pin(self.file.flush())
    }

    fn set_size(&self, size: u64) -> Pending<()> {
        Box::pin(self.file.offload(move |file| file.set_len(size)))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use midge_shards::{Bell, Completions, Instant, Launch, Sockets, Threads};
    use midge_storage::Keyring;
    use midge_storage::journal::{Event, Head, Journal, JournalId, Replayed, replay};

    use super::*;

    /// One turn, which sleeps until the disk wakes it unless the journal asks for another at once.
    async fn turn(core: &mut Core, journal: &mut Journal) -> usize {
        journal.submit(Duration::ZERO);
        if journal.deadline() != Some(Duration::ZERO) && !journal.is_closed() {
            core.sleep(Instant::NEVER).await;
        }
        core.reactor.reap(&mut Completions::default());
        let entries = |event| match event {
            Event::Committed(commit) => commit.entries().count(),
            _ => panic!("the disk failed"),
        };
        std::iter::from_fn(|| journal.poll(Duration::ZERO)).map(entries).sum()
    }

    #[test]
    fn a_journal_written_on_a_shard_is_replayed_with_plain_calls() {
        for sync_interval in [None, Some(Duration::from_secs(1))] {
            let directory = tempfile::tempdir().unwrap();
            let (path, id) = (directory.path().to_owned(), JournalId { opening: 1, writer: 2 });
            let main = async move |mut core: Core| {
                let mut journal = Journal::new(
                    Rc::new(Direct::new(&core)),
                    path,
                    id,
                    Keyring::default(),
                    sync_interval,
                );
                for byte in 0..20 {
                    journal.append(Head::default(), &[&[byte; 50_000]]);
                    while turn(&mut core, &mut journal).await == 0 {}
                }
                journal.close();
                while !journal.is_closed() {
                    turn(&mut core, &mut journal).await;
                }
            };
            let launch = Launch { cpus: Vec::new(), bell: Bell::new().unwrap(), main };
            Threads::start(vec![launch]).unwrap().join();

            let mut found = Vec::new();
            let visit = |_, replayed: Replayed| match replayed {
                Replayed::Entry(entry) => found.push(entry.bytes.into_owned()),
                Replayed::Damage(loss) => panic!("{}", loss.description),
            };
            block_on(replay(&Blocking, directory.path(), &Keyring::default(), visit)).unwrap();
            assert!(found.into_iter().eq((0..20).map(|byte| vec![byte; 50_000])));
        }
    }
}
