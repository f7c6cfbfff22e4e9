//! Why a leaf link ends. A peer recognises some of these by their words.

use std::borrow::Cow;
use std::time::Duration;

use crate::auth::exchange::Denial;
use crate::links::party::Fault;
use crate::protocol::ClientError;

const LOOP: &str = "Loop detected";
const SAME_CLUSTER: &str = "remote leafnode has same cluster name";
const TOO_OLD: &str = "connection rejected since minimum version required is";

const LOOP_REASON: &str = "Leafnode Loop";
const SAME_CLUSTER_REASON: &str = "Cluster Names Identical";
const TOO_OLD_REASON: &str = "Minimum Version Required";

/// How long to stay away after a fault that only an operator can mend.
pub fn penalty(fault: &Fault) -> Duration {
    match fault.reason {
        LOOP_REASON | SAME_CLUSTER_REASON => Duration::from_secs(30),
        TOO_OLD_REASON => Duration::from_secs(5),
        _ => Duration::ZERO,
    }
}

/// What a client would get for the same mistake.
pub fn like(error: ClientError) -> Fault {
    let told = error.wire().0.map(Cow::from);
    Fault { reason: error.reason(), cause: Some(error.to_string().into()), told }
}

pub fn out_of_turn(verb: &str) -> Fault {
    let cause = format!("{verb} is out of turn in the leafnode handshake");
    Fault::new("Protocol Violation").because(cause).telling("Authorization Violation")
}

pub fn denied(denial: Denial) -> Fault {
    like(match denial {
        Denial::Violation(_) => ClientError::Unauthorized,
        Denial::Proxy(_, fault) => ClientError::Unproxied(fault.reason()),
        Denial::AccountFull => ClientError::AccountFull,
        Denial::TimedOut => ClientError::LoginTimeout,
        Denial::UserExpired => ClientError::UserExpired,
        Denial::AccountExpired => ClientError::AccountExpired,
        Denial::Revoked => ClientError::Revoked,
    })
}

pub fn replaced() -> Fault {
    const TEXT: &str = "Duplicate Remote LeafNode Connection";
    Fault::shared(TEXT, TEXT)
}

pub fn looped(account: &str) -> Fault {
    let text =
        format!("{LOOP} for leafnode account={account:?}. Delaying attempt to reconnect for 30s");
    Fault::shared(LOOP_REASON, text)
}

pub fn same_cluster() -> Fault {
    Fault::shared(SAME_CLUSTER_REASON, SAME_CLUSTER)
}

pub fn too_old([major, minor, patch]: [u32; 3]) -> Fault {
    Fault::shared(TOO_OLD_REASON, format!("{TOO_OLD} \"{major}.{minor}.{patch}\""))
}

/// What the peer's `-ERR` comes to. After most, the link is the peer's to close or keep.
pub fn reported(text: &[u8], account: &str) -> Option<Fault> {
    let says = |words: &str| memchr::memmem::find(text, words.as_bytes()).is_some();
    let dropped = |reason, why: &str, seconds: u32| {
        let delay = format!("Delaying attempt to reconnect for {seconds}s");
        Fault::new(reason).because(format!("Leafnode connection dropped {why}. {delay}"))
    };
    if says(LOOP) {
        Some(Fault { told: None, ..looped(account) })
    } else if says(SAME_CLUSTER) {
        Some(dropped(SAME_CLUSTER_REASON, "with same cluster name error", 30))
    } else if says(TOO_OLD) {
        Some(dropped(TOO_OLD_REASON, "due to minimum version requirement", 5))
    } else {
        None
    }
}
