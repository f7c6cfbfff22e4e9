//! A scoped signing key's permissions, filled in for one user.

use super::terms::is_entry;
use crate::access::spec::{PermissionsSpec, Rules};

/// For each list. Tags multiply, so a small JWT could otherwise ask for any amount of memory.
const ENTRIES_MAX: usize = 4096;
const BYTES_MAX: usize = 4 << 20;

/// A user or an account, as templates see it.
#[derive(Clone, Copy)]
pub struct Party<'a> {
    pub name: &'a str,
    pub key: &'a str,
    pub tags: &'a [String],
}

pub struct Template<'a> {
    pub user: Party<'a>,
    pub account: Party<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    #[error("calls an unknown function")]
    UnknownFunction,
    #[error("has a deny entry that gives no valid subject for this user")]
    UnfitDeny,
    #[error("gives more than {ENTRIES_MAX} subjects, or {BYTES_MAX} bytes of them")]
    TooLarge,
}

impl<'a> Template<'a> {
    pub fn fill(&self, spec: PermissionsSpec) -> Result<PermissionsSpec, TemplateError> {
        Ok(PermissionsSpec {
            publish: self.rules(spec.publish, false)?,
            subscribe: self.rules(spec.subscribe, true)?,
            ..spec
        })
    }

    /// An allow entry that cannot be filled in allows nothing. Dropping a deny entry would allow
    /// more, so that refuses the user.
    fn rules(&self, rules: Rules, takes_queue: bool) -> Result<Rules, TemplateError> {
        let allow = rules.allow.map(|list| self.list(&list, takes_queue)).transpose()?;
        let deny: Option<_> = self.list(&rules.deny, takes_queue)?.into_iter().collect();
        Ok(Rules {
            allow: allow.map(|entries| entries.into_iter().flatten().collect()),
            deny: deny.ok_or(TemplateError::UnfitDeny)?,
        })
    }

    /// Has a `None` for each entry that came out as no subject.
    fn list(
        &self,
        list: &[String],
        takes_queue: bool,
    ) -> Result<Vec<Option<String>>, TemplateError> {
        let (mut entries_left, mut bytes_left) = (ENTRIES_MAX, BYTES_MAX);
        let mut entries = Vec::new();
        for entry in list {
            let pieces = self.pieces(entry)?;
            let count =
                pieces.iter().fold(1_usize, |count, piece| count.saturating_mul(piece.len()));
            if count == 0 {
                entries.push(None);
            } else if pieces.len() > 1 {
                entries_left = entries_left.checked_sub(count).ok_or(TemplateError::TooLarge)?;
            }
            for number in 0..count {
                let filled = combination(&pieces, number, &mut bytes_left)?;
                entries.push(is_entry(&filled, takes_queue).then_some(filled));
            }
        }
        Ok(entries)
    }

    /// The entry's text and calls in turn, each as the choices for it.
    fn pieces<'e>(&self, mut entry: &'e str) -> Result<Vec<Vec<&'e str>>, TemplateError>
    where
        'a: 'e,
    {
        let mut pieces = Vec::new();
        while let Some((before, rest)) = entry.split_once("{{")
            && let Some((call, after)) = rest.split_once("}}")
        {
            // A space would start a queue name. A control character fails the entry instead.
            let values = self.call(call.trim())?.into_iter();
            let values = values.map(|value| if value.contains(' ') { "\0" } else { value });
            pieces.extend([vec![before], values.collect()]);
            entry = after;
        }
        pieces.push(vec![entry]);
        Ok(pieces)
    }

    fn call(&self, call: &str) -> Result<Vec<&'a str>, TemplateError> {
        let call = call.to_lowercase();
        let (party, call) = match call.strip_prefix("account-") {
            Some(call) => (self.account, call),
            None => (self.user, &*call),
        };
        match call.strip_suffix(')').and_then(|call| call.split_once('(')) {
            Some(("name", "")) => Ok(vec![party.name]),
            Some(("subject", "")) => Ok(vec![party.key]),
            Some(("tag", name)) => {
                let value = |tag: &'a String| tag.strip_prefix(name)?.strip_prefix(':');
                Ok(party.tags.iter().filter_map(value).collect())
            }
            _ => Err(TemplateError::UnknownFunction),
        }
    }
}

/// Reads `number` as one digit for each piece, and joins the choices that these name.
fn combination(
    pieces: &[Vec<&str>],
    mut number: usize,
    bytes_left: &mut usize,
) -> Result<String, TemplateError> {
    let mut text = String::new();
    for choices in pieces {
        let choice = choices[number % choices.len()];
        number /= choices.len();
        *bytes_left = bytes_left.checked_sub(choice.len()).ok_or(TemplateError::TooLarge)?;
        text.push_str(choice);
    }
    Ok(text)
}
