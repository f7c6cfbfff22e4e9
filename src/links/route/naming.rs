//! The cluster's name. A server that was given none makes one up, and yields to its peers'.

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Name {
    pub text: String,
    pub is_dynamic: bool,
}

impl Name {
    /// A fixed name wins over a dynamic one, and the greater of two dynamic ones wins.
    pub fn yields_to(&self, other: &Self) -> bool {
        self.is_dynamic && other.is_usable() && (!other.is_dynamic || self.text < other.text)
    }

    pub fn can_agree_with(&self, other: &Self) -> bool {
        self.text == other.text || self.yields_to(other) || other.yields_to(self)
    }

    /// It goes into logs, and into the lines of other links.
    fn is_usable(&self) -> bool {
        let is_unfit = |character: char| character.is_whitespace() || character.is_control();
        !self.text.is_empty() && !self.text.contains(is_unfit)
    }
}

#[derive(Default)]
pub struct Naming {
    text: String,
    source: Source,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Source {
    #[default]
    MadeUp,
    /// A peer's fixed name.
    Inherited,
    Configured,
}

impl Naming {
    /// An inherited name is fixed for as long as there are neighbours to share it with. So a
    /// newcomer's made-up name cannot split the cluster, and yet a cluster can be renamed.
    pub fn current(&self, has_neighbours: bool) -> Name {
        let is_dynamic = match self.source {
            Source::MadeUp => true,
            Source::Inherited => !has_neighbours,
            Source::Configured => false,
        };
        Name { text: self.text.clone(), is_dynamic }
    }

    pub fn configure(&mut self, name: Option<&str>, server_id: &str) {
        const MADE_UP_LEN: usize = 22;
        if let Some(name) = name {
            (self.text, self.source) = (name.into(), Source::Configured);
        } else if self.text.is_empty() {
            self.text = server_id.chars().rev().take(MADE_UP_LEN).collect();
        } else if self.source == Source::Configured {
            self.source = Source::Inherited;
        }
    }

    /// Takes a peer's name if that wins. Returns whether ours has changed.
    pub fn meet(&mut self, theirs: Name, has_neighbours: bool) -> bool {
        if !self.current(has_neighbours).yields_to(&theirs) {
            return false;
        }
        self.source = if theirs.is_dynamic { Source::MadeUp } else { Source::Inherited };
        std::mem::replace(&mut self.text, theirs.text) != self.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(text: &str, is_dynamic: bool) -> Name {
        Name { text: text.into(), is_dynamic }
    }

    #[test]
    fn a_made_up_name_yields_to_a_greater_or_a_fixed_one_that_is_usable() {
        let mut naming = Naming::default();
        naming.configure(None, "M");
        for (theirs, has_neighbours, then) in [
            (name("A", true), false, "M"),
            (name("Z z", true), false, "M"),
            (name("", false), false, "M"),
            (name("N", true), true, "N"),
            (name("B", false), true, "B"),
            (name("Z", true), true, "B"),
            (name("C", false), true, "B"),
            (name("C", false), false, "C"),
        ] {
            naming.meet(theirs.clone(), has_neighbours);
            assert_eq!(naming.current(has_neighbours).text, then, "after {theirs:?}");
        }
    }
}
