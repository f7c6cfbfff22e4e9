//! Short ways to describe accounts in tests.

use super::spec::*;

pub fn account(name: &str, exports: &[Export], imports: &[Import]) -> AccountSpec {
    let (exports, imports) = (exports.to_vec(), imports.to_vec());
    AccountSpec { name: name.into(), exports, imports, ..AccountSpec::default() }
}

pub fn export(kind: Kind, subject: &str) -> Export {
    Export {
        subject: subject.into(),
        service: (kind == Kind::Service).then(Service::default),
        access: Access::Public,
        account_token_position: None,
        revocations: Default::default(),
    }
}

pub fn import(kind: Kind, account: &str, subject: &str, local: &str) -> Import {
    Import {
        kind,
        account: account.into(),
        subject: subject.into(),
        local: LocalSubject::Renamed(local.into()),
        share: false,
        allows_trace: false,
        activation: None,
    }
}

pub fn mapping(source: &str, destinations: &[(&str, u8)]) -> Mapping {
    let destination = |&(subject, weight): &(&str, u8)| Destination {
        subject: subject.into(),
        weight,
        cluster: None,
    };
    Mapping { source: source.into(), destinations: destinations.iter().map(destination).collect() }
}
