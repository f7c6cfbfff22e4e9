//! What may cross a route. A server's `publish` rules are its imports, and `subscribe` its exports.
//!
//! Rules are put to interest, so that unwanted messages are never sent, and again to each message,
//! since a wildcard can cover subjects that are denied.

use crate::access::Permissions;
use crate::access::spec::{PermissionsSpec, Rules};
use crate::protocol::Message;
use crate::subject::bare;

pub struct Border {
    ours: Option<Box<Permissions>>,
    theirs: Option<Box<Permissions>>,
    /// Our imports before each reload that changed them. The peer may hold interest that they allowed.
    former: Vec<Option<Box<Permissions>>>,
}

impl Border {
    pub fn new(ours: Option<PermissionsSpec>, theirs: Option<PermissionsSpec>) -> Self {
        Self { ours: compile(ours), theirs: compile(theirs), former: Vec::new() }
    }

    /// Returns whether the peer is to be told our interest again.
    pub fn revise_ours(&mut self, ours: Option<PermissionsSpec>) -> bool {
        let old = std::mem::replace(&mut self.ours, compile(ours));
        let has_changed = imports(&old) != imports(&self.ours);
        if has_changed && self.former.iter().all(|former| imports(former) != imports(&old)) {
            self.former.push(old);
        }
        has_changed
    }

    /// Returns the same: a peer forgets the interest that its exports do not allow.
    pub fn revise_theirs(&mut self, theirs: Option<PermissionsSpec>) -> bool {
        let old = std::mem::replace(&mut self.theirs, compile(theirs));
        exports(&old) != exports(&self.theirs)
    }

    pub fn theirs(&self) -> Option<&PermissionsSpec> {
        self.theirs.as_deref().map(Permissions::spec)
    }

    /// For a message's subject, or for a pattern of our own interest.
    #[inline]
    pub fn lets_in(&self, subject: &[u8]) -> bool {
        may_import(&self.ours, subject)
    }

    pub fn once_let_in(&self, pattern: &[u8]) -> bool {
        self.former.iter().any(|former| may_import(former, pattern))
    }

    /// For the peer's interest.
    pub fn hears(&self, pattern: &[u8], queue: Option<&[u8]>) -> bool {
        self.ours.as_ref().is_none_or(|ours| ours.may_subscribe(pattern, queue))
    }

    /// For a message that the peer's interest matches.
    #[inline]
    pub fn lets_out(&self, message: &Message, queue: Option<&[u8]>) -> bool {
        let exports = |ours: &Permissions| {
            ours.may_receive(bare(message.subject), queue)
                && (message.shown.is_empty() || ours.may_receive(message.shown, queue))
        };
        self.ours.as_deref().is_none_or(exports) && may_import(&self.theirs, message.subject)
    }
}

fn compile(spec: Option<PermissionsSpec>) -> Option<Box<Permissions>> {
    spec.map(|spec| Box::new(Permissions::new(spec)))
}

#[inline]
fn may_import(permissions: &Option<Box<Permissions>>, subject: &[u8]) -> bool {
    permissions.as_ref().is_none_or(|permissions| permissions.may_publish(bare(subject)))
}

fn imports(permissions: &Option<Box<Permissions>>) -> Option<&Rules> {
    permissions.as_ref().map(|permissions| &permissions.spec().publish)
}

fn exports(permissions: &Option<Box<Permissions>>) -> Option<&Rules> {
    permissions.as_ref().map(|permissions| &permissions.spec().subscribe)
}
