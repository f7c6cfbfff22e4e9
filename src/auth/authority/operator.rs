//! Logins in operator mode: a user's JWT, judged against its account's.

use std::sync::Arc;

use super::Now;
use super::callout::{self, Service};
use super::case::Case;
use super::library::Library;
use super::verdict::{Ground, Halt, Need, Terms, Verdict, Who, refuse};
use crate::access::jwt::{AccountClaims, UserClaims};
use crate::access::spec::Operators;

pub fn judge(library: &Library, operators: &Operators, case: &mut Case, now: Now) -> Verdict {
    let user = presented(operators, case)?;
    case.who = Who::Jwt(user.subject.clone());
    let pinned = &operators.pinned_accounts;
    if !pinned.is_empty() && !pinned.iter().any(|key| key == user.account()) {
        return refuse(format_args!("Account {} is not pinned", user.account()));
    }
    // What it presented only got it to the callout, which has decided since.
    if let Some(issued) = case.issued().filter(|_| case.seat.is_some()) {
        return judge_issued(library, &issued, case, now);
    }
    if case.seat.is_none() {
        // This spares the resolver a lookup.
        user.check_times(now.system()).or_else(refuse)?;
    }
    let account = account(library, user.account(), case, now)?;
    let rights = account.admit(&user, case.address(), now.system())?;
    if !rights.is_bearer {
        case.prove_key(&user.subject)?;
    }
    let terms = Terms {
        jwt: if rights.is_bearer { Default::default() } else { user.text.clone() },
        name_tag: rights.name.clone(),
        tags: rights.tags.clone(),
        ..case.terms(&account.subject, rights)?
    };
    let Some(callout) = account.external_authorization() else { return Ok(terms) };
    // A callout decides on new logins, and not on those that were in before it.
    if callout.auth_users.contains(&user.subject) || case.seat.is_some() {
        return Ok(callout::without_requests(terms));
    }
    let service = Service {
        account: account.subject.clone(),
        issuer: account.subject.clone(),
        xkey: Some(callout.xkey.clone()).filter(|key| !key.is_empty()),
    };
    let issued = callout::consult(service, case, now)?;
    let allowed = &callout.allowed_accounts;
    let target = issued.account();
    if target != account.subject && *allowed != ["*"] && !allowed.iter().any(|key| key == target) {
        return refuse(format_args!(
            "Account \"{target}\" not permitted as valid account option for auth callout"
        ));
    }
    judge_issued(library, &issued, case, now)
}

fn judge_issued(library: &Library, issued: &UserClaims, case: &mut Case, now: Now) -> Verdict {
    let account = account(library, issued.account(), case, now)?;
    let rights = account.admit_from_callout(issued, case.address(), now.system())?;
    let terms = callout::terms(case, &account.subject, rights)?;
    let has_callout = account.external_authorization().is_some();
    Ok(if has_callout { callout::without_requests(terms) } else { terms })
}

/// The client's JWT, or the default sentinel if it has none that can be read.
fn presented(operators: &Operators, case: &mut Case) -> Result<Arc<UserClaims>, Halt> {
    let offered = &case.login.credentials.jwt;
    if let Some(user) = &case.presented {
        let stands =
            user.text == *offered || operators.default_sentinel.as_ref() == Some(&user.text);
        match (stands, &case.seat) {
            (true, _) => return Ok(user.clone()),
            // It was the callout that let it in.
            (false, Some(_)) if case.issued().is_some() => return Ok(user.clone()),
            (false, Some(_)) => return refuse("The default sentinel that let it in is gone"),
            (false, None) => {}
        }
    }
    let user = match (UserClaims::decode(offered.expose()), &operators.default_sentinel) {
        (Err(_), Some(sentinel)) => UserClaims::decode(sentinel.expose()),
        (Err(_), None) if offered.is_empty() => {
            return refuse("Authentication requires a user JWT");
        }
        (decoded, _) => decoded,
    };
    let user = user.or_else(|error| refuse(format_args!("User JWT not valid: {error}")))?;
    Ok(case.presented.insert(Arc::new(user)).clone())
}

/// A new login waits once for an account that is missing or expired, and for its exporters.
pub fn account<'a>(
    library: &'a Library,
    key: &str,
    case: &Case,
    now: Now,
) -> Result<&'a AccountClaims, Halt> {
    let loaded = library.get(key);
    if case.seat.is_none() && library.can_fetch() {
        let is_current = loaded.is_some_and(|account| account.check_times(now.system()).is_ok());
        let was_tried = case.fetched.iter().any(|fetched| fetched == key)
            || library.fetches.is_resting(key, now.steady);
        if !is_current && !was_tried {
            return Err(Halt::Await(Need::Account(key.into())));
        }
        if let Some(exporter) = library.awaited_exporter(key, &case.fetched) {
            return Err(Halt::Await(Need::Account(exporter)));
        }
    }
    loaded.ok_or_else(|| Ground::AccountExpired.because(format_args!("No account {key}")).into())
}
