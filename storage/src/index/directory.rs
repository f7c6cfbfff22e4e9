//! Parts of a sequence of messages, in order, each under a key that is no later than its first.
//!
//! They are kept in groups, so that no insertion or removal moves many, and counting is quick.

/// The most messages in a part.
pub const PART_LEN: usize = 256;

const GROUP_LEN: usize = if cfg!(test) { 4 } else { 128 };

pub trait Part: Sized {
    fn count(&self) -> usize;
    /// One part with the messages of both.
    fn joined(&self, later: &Self) -> Self;
}

pub struct Directory<P> {
    keys: Vec<u64>,
    /// None is empty.
    groups: Vec<Group<P>>,
}

struct Group<P> {
    keys: Vec<u64>,
    parts: Vec<P>,
    messages: u64,
}

/// Good until a part is removed.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Place {
    group: usize,
    part: usize,
}

impl<P> Default for Directory<P> {
    fn default() -> Self {
        Self { keys: Vec::new(), groups: Vec::new() }
    }
}

impl<P: Part> Directory<P> {
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// The only part that may hold `seq`. It is the first if `seq` is before them all.
    #[inline]
    pub fn locate(&self, seq: u64) -> Option<Place> {
        let group = locate(&self.keys, seq, PART_LEN * GROUP_LEN)?;
        Some(Place { group, part: locate(&self.groups[group].keys, seq, PART_LEN)? })
    }

    #[inline]
    pub fn last(&self) -> Option<Place> {
        let group = self.groups.len().checked_sub(1)?;
        Some(Place { group, part: self.groups[group].parts.len() - 1 })
    }

    #[inline]
    pub fn get(&self, place: Place) -> &P {
        &self.groups[place.group].parts[place.part]
    }

    #[inline]
    pub fn update<T>(&mut self, place: Place, update: impl FnOnce(&mut P) -> T) -> T {
        let group = &mut self.groups[place.group];
        let part = &mut group.parts[place.part];
        let others = group.messages - part.count() as u64;
        let outcome = update(part);
        group.messages = others + part.count() as u64;
        outcome
    }

    /// The part for `seq`, and those after it.
    #[inline]
    pub fn onward(&self, seq: u64) -> impl Iterator<Item = &P> {
        let Place { mut group, mut part } = self.locate(seq).unwrap_or_default();
        std::iter::from_fn(move || {
            let parts = &self.groups.get(group)?.parts;
            let found = &parts[part];
            (group, part) = if part + 1 < parts.len() { (group, part + 1) } else { (group + 1, 0) };
            Some(found)
        })
    }

    /// The part for `seq`, and those before it, latest first.
    pub fn backward(&self, seq: u64) -> impl Iterator<Item = &P> {
        self.locate(seq).into_iter().flat_map(|place| {
            let earlier = self.groups[..place.group].iter().flat_map(|group| &group.parts);
            earlier.chain(&self.groups[place.group].parts[..=place.part]).rev()
        })
    }

    /// How many messages are at `seq` or later. `within` counts them in the part for `seq`.
    pub fn count_from(&self, seq: u64, within: impl FnOnce(&P) -> usize) -> u64 {
        self.locate(seq).map_or(0, |place| {
            let parts = &self.groups[place.group].parts[place.part + 1..];
            let in_group = within(self.get(place)) + parts.iter().map(P::count).sum::<usize>();
            self.groups[place.group + 1..].iter().map(|group| group.messages).sum::<u64>()
                + in_group as u64
        })
    }

    pub fn push(&mut self, key: u64, part: P) {
        let messages = part.count() as u64;
        match self.groups.last_mut() {
            Some(group) if group.parts.len() < GROUP_LEN => {
                group.keys.push(key);
                group.parts.push(part);
                group.messages += messages;
            }
            _ => {
                self.keys.push(key);
                self.groups.push(Group { keys: vec![key], parts: vec![part], messages });
            }
        }
    }

    pub fn remove(&mut self, place: Place) -> P {
        let group = &mut self.groups[place.group];
        group.keys.remove(place.part);
        let part = group.parts.remove(place.part);
        group.messages -= part.count() as u64;
        if group.parts.len() * 4 < group.parts.capacity() {
            group.keys.shrink_to_fit();
            group.parts.shrink_to_fit();
        }
        if let Some(&key) = group.keys.first() {
            self.keys[place.group] = key;
            self.join_groups(place.group);
            self.join_groups(place.group.saturating_sub(1));
        } else {
            self.keys.remove(place.group);
            self.groups.remove(place.group);
        }
        part
    }

    /// Joins a part to a neighbour if both are small. The last part may be growing, and is left.
    pub fn join_small(&mut self, place: Place) {
        let last = self.last();
        for later in [place.part, place.part + 1] {
            let parts = &mut self.groups[place.group].parts;
            let later_place = Place { part: later, ..place };
            if (1..parts.len()).contains(&later)
                && Some(later_place) != last
                && parts[later - 1].count() + parts[later].count() <= PART_LEN / 2
            {
                parts[later - 1] = parts[later - 1].joined(&parts[later]);
                // For a moment those of the later part are there twice.
                self.groups[place.group].messages += parts[later].count() as u64;
                self.remove(later_place);
                return;
            }
        }
    }

    fn join_groups(&mut self, earlier: usize) {
        if let [first, second, ..] = &mut self.groups[earlier..]
            && first.parts.len() + second.parts.len() <= GROUP_LEN / 2
        {
            first.keys.append(&mut second.keys);
            first.parts.append(&mut second.parts);
            first.messages += second.messages;
            self.keys.remove(earlier + 1);
            self.groups.remove(earlier + 1);
        }
    }
}

/// The last key that is no later than `seq`, or else the first. Keys that are `stride` apart, as in
/// a stream without gaps, need no search.
#[inline]
fn locate(keys: &[u64], seq: u64, stride: usize) -> Option<usize> {
    let (&last, earlier) = keys.split_last()?;
    if last <= seq || earlier.is_empty() {
        return Some(earlier.len());
    }
    if seq < keys[1] {
        return Some(0);
    }
    let guess =
        (earlier.len() as u64).saturating_sub((last - seq).div_ceil(stride as u64)) as usize;
    if (keys[guess]..keys[guess + 1]).contains(&seq) {
        return Some(guess);
    }
    Some(keys.partition_point(|key| *key <= seq) - 1)
}

/// The first of `0..len` for which `is_before` fails.
#[inline]
pub fn partition_point(len: usize, is_before: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, len);
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if is_before(middle) { (middle + 1, high) } else { (low, middle) };
    }
    low
}
