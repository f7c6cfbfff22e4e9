//! Says at start whom the server trusts, in nats-server's words.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use tracing::{info, warn};

use super::Now;
use crate::access::jwt::OperatorClaims;
use crate::access::spec::SystemAccount;

pub fn announce(operators: &[OperatorClaims], system: &SystemAccount, now: Now) {
    if operators.is_empty() {
        return;
    }
    info!("Trusted Operators");
    for operator in operators {
        info!("  System  : {:?}", operator.audience);
        info!("  Operator: {:?}", operator.name);
        info!("  Issued  : {}", local_time(operator.issued_at));
        info!("  Expires : {}", operator.expires.map_or("Never".into(), local_time));
        if operator.expiry().is_some_and(|expiry| expiry <= now.system()) {
            warn!("The JWT of operator {:?} has expired, and is still trusted", operator.name);
        }
    }
    if !matches!(system, SystemAccount::Named(_)) {
        warn!("Trusted Operators should utilize a System Account");
    }
}

fn local_time(unix_seconds: i64) -> String {
    match Timestamp::from_second(unix_seconds) {
        Ok(time) => time.to_zoned_datetime(TimeZone::system()).strftime("%F %T %z %Z").to_string(),
        Err(_) => format!("Unix time {unix_seconds}"),
    }
}
