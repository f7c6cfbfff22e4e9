//! The fields of checkpoint and index records: LEB128 numbers, and bytes that follow their length.

use roaring::RoaringTreemap;

pub(crate) trait Put {
    fn number(&mut self, number: u64) -> &mut Self;
    fn string(&mut self, bytes: &[u8]) -> &mut Self;
    /// In Roaring's portable format.
    fn seqs(&mut self, seqs: &RoaringTreemap) -> &mut Self;
}

impl Put for Vec<u8> {
    #[inline]
    fn number(&mut self, mut number: u64) -> &mut Self {
        while number >= 0x80 {
            self.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.push(number as u8);
        self
    }

    #[inline]
    fn string(&mut self, bytes: &[u8]) -> &mut Self {
        self.number(bytes.len() as u64).extend_from_slice(bytes);
        self
    }

    fn seqs(&mut self, seqs: &RoaringTreemap) -> &mut Self {
        self.number(seqs.serialized_size() as u64);
        seqs.serialize_into(&mut *self).expect("a vector takes any write");
        self
    }
}

pub(crate) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    pub fn number(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    #[inline]
    pub fn string(&mut self) -> Option<&'a [u8]> {
        let length = self.number()?.try_into().ok()?;
        self.0.split_off(..length)
    }

    pub fn seqs(&mut self) -> Option<RoaringTreemap> {
        RoaringTreemap::deserialize_from(self.string()?).ok()
    }

    /// Takes items to the end of the record.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        std::iter::from_fn(|| (!self.0.is_empty()).then(|| item(self))).collect()
    }
}
