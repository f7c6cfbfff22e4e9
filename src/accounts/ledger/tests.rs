use super::*;
use crate::accounts::CHAIN_MAX;
use crate::accounts::spec::Kind::{Service, Stream};
use crate::accounts::spec::{Activation, Export, LocalSubject};
use crate::accounts::testing::{account, export, import, mapping};

const NOW: i64 = 1000;

fn ledger(specs: impl IntoIterator<Item = AccountSpec>) -> Ledger {
    let mut ledger = Ledger::new(Some("SYS"));
    for spec in specs {
        ledger.insert(spec);
    }
    ledger
}

fn find<'a>(accounts: &'a Accounts, name: &str) -> &'a Account {
    accounts.get(accounts.find(name).unwrap()).unwrap()
}

fn is_plain(ledger: &mut Ledger, name: &str, unix_now: i64) -> bool {
    find(&ledger.snapshot(unix_now).0, name).is_plain()
}

/// Why `B`'s import from `A` is left out, or nothing if it works.
fn refusal(exports: &[Export], import: Import) -> String {
    let exporter = AccountSpec { signing_keys: vec!["KEY".into()], ..account("A", exports, &[]) };
    let (accounts, refusals) = ledger([exporter, account("B", &[], &[import])]).snapshot(NOW);
    let is_linked = !find(&accounts, "A").is_plain() || !find(&accounts, "B").is_plain();
    assert_eq!(is_linked, refusals.is_empty(), "{refusals:?}");
    refusals.concat()
}

#[track_caller]
fn assert_refusal(refusal: String, cause: &str) {
    assert!(refusal.contains(cause) && refusal.is_empty() == cause.is_empty(), "{refusal:?}");
}

fn private(kind: Kind, subject: &str, importer: &str) -> Export {
    Export { access: Access::Accounts(vec![importer.into()]), ..export(kind, subject) }
}

fn activated() -> (Export, Import) {
    let activation = Some(Activation {
        exporter: "A".into(),
        signer: "A".into(),
        importer: "B".into(),
        kind: Stream,
        subject: "a.b.*".into(),
        issued_at: 500,
        expires: Some(NOW + 1),
    });
    let export = Export { access: Access::Activation, ..export(Stream, "a.>") };
    (export, Import { activation, ..import(Stream, "A", "a.b.*", "a.b.*") })
}

#[test]
fn an_import_needs_an_export_that_covers_and_admits_it() {
    let named = Export { account_token_position: Some(2), ..export(Stream, "a.*") };
    for (exports, subject, cause) in [
        (vec![export(Stream, "a.>")], "a.*", ""),
        (vec![export(Stream, "a.*")], "a.>", "no export covers"),
        (vec![export(Service, "a")], "a", "no export covers"),
        (vec![private(Stream, "a", "B")], "a", ""),
        (vec![private(Stream, "a", "C")], "a", "for other accounts"),
        (vec![export(Stream, ">"), private(Stream, "a", "C")], "a", "for other accounts"),
        (vec![export(Stream, "a"), private(Stream, "a", "C")], "a", "for other accounts"),
        (vec![named.clone()], "a.B", ""),
        (vec![named.clone()], "a.C", "token 2"),
        (vec![named.clone()], "a.*", "token 2"),
        (vec![Export { access: Access::Activation, ..named }], "a.B", "needs an activation"),
    ] {
        assert_refusal(refusal(&exports, import(Stream, "A", subject, subject)), cause);
    }
}

#[test]
fn an_activation_holds_for_its_own_parties_and_subject_only() {
    type Change = fn(&mut Export, &mut Activation);
    let cases: [(Change, &str); 11] = [
        (|_, _| {}, ""),
        (|_, token| token.signer = "KEY".into(), ""),
        (|_, token| token.signer = "B".into(), "did not sign"),
        (|_, token| token.exporter = "C".into(), "another exporter"),
        (|_, token| token.importer = "C".into(), "another importer"),
        (|_, token| token.kind = Service, "another kind"),
        (|_, token| token.subject = "a.b.c".into(), "another subject"),
        (|_, token| token.expires = Some(NOW), "expired"),
        (|export, _| export.revocations = [("B".into(), 500)].into(), "revoked"),
        (|export, _| export.revocations = [("*".into(), 500)].into(), "revoked"),
        (|export, _| export.revocations = [("B".into(), 499), ("C".into(), 500)].into(), ""),
    ];
    for (change, cause) in cases {
        let (mut export, mut import) = activated();
        change(&mut export, import.activation.as_mut().unwrap());
        assert_refusal(refusal(&[export], import), cause);
    }
}

#[test]
fn an_import_ends_with_its_activation() {
    let (export, import) = activated();
    let mut ledger = ledger([account("A", &[export], &[]), account("B", &[], &[import])]);
    assert!(!is_plain(&mut ledger, "A", NOW));
    assert_eq!(ledger.next_expiry(), Some(NOW + 1));
    assert!(is_plain(&mut ledger, "A", NOW + 1));
    assert_eq!(ledger.next_expiry(), None);
}

#[test]
fn an_import_comes_and_goes_with_its_exporter() {
    let mut ledger = ledger([account("B", &[], &[import(Service, "A", "a", "a")])]);
    assert_refusal(ledger.snapshot(NOW).1.concat(), "account not defined");
    assert_eq!(ledger.id("A"), None);
    let id = ledger.insert(account("A", &[export(Service, "a")], &[]));
    assert!(!is_plain(&mut ledger, "B", NOW));

    ledger.remove("A");
    let (accounts, _) = ledger.snapshot(NOW);
    assert!(find(&accounts, "B").is_plain() && accounts.get(id).is_none());
    assert_ne!(ledger.insert(account("C", &[], &[])), id);
    assert_eq!(ledger.insert(account("A", &[private(Service, "a", "C")], &[])), id);
    assert!(is_plain(&mut ledger, "B", NOW));
}

#[test]
fn what_is_bad_is_reported_once_and_the_rest_works() {
    let wild =
        Import { local: LocalSubject::Prefixed("*".into()), ..import(Stream, "A", "a", "a") };
    let imports = [wild, import(Stream, "A", "a", "b"), import(Stream, "A", "a", "c")];
    let importer = AccountSpec {
        mappings: vec![mapping("x", &[("y z", 100)])],
        ..account("B", &[], &imports)
    };
    let mut ledger = ledger([account("A", &[export(Stream, "a")], &[]), importer]);
    let (accounts, refusals) = ledger.snapshot(NOW);
    assert_eq!(
        (
            find(&accounts, "A").feeds[0].select(b"a", &mut Default::default()).count(),
            refusals.len()
        ),
        (1, 3)
    );
    ledger.insert(account("A", &[export(Stream, "*")], &[]));
    assert_eq!(ledger.snapshot(NOW).1, [""; 0]);
}

#[test]
fn a_cycle_is_refused_to_the_account_that_closes_it() {
    for kind in [Service, Stream] {
        let all = [export(kind, ">")];
        let mut ledger = ledger([
            account("A", &all, &[]),
            account("B", &all, &[import(kind, "C", "c.*", "b.*")]),
            account("C", &all, &[import(kind, "A", "a.*", "c.*")]),
        ]);
        assert_eq!(ledger.snapshot(NOW).1, [""; 0]);
        // This comes back to A as `a.1`, and ends there.
        ledger.insert(account("A", &all, &[import(kind, "B", "b.1", "a.2")]));
        assert_eq!(ledger.snapshot(NOW).1, [""; 0]);
        ledger.insert(account("A", &all, &[import(kind, "B", "b.1", "a.1")]));
        let expected = r#"account "A": import of "b.1" from "B": import forms a cycle"#;
        assert_eq!(ledger.snapshot(NOW).1, [expected]);

        ledger.insert(account("C", &all, &[]));
        ledger.snapshot(NOW);
        assert_eq!(ledger.entries[ledger.ids["A"].index()].links.len(), 1);
    }
}

#[test]
fn an_accounts_own_service_is_no_cycle_and_hides_none() {
    let all = [export(Service, ">")];
    let [from_a, from_b] = ["A", "B"].map(|exporter| import(Service, exporter, "a", "a"));
    let importer = || account("B", &all, std::slice::from_ref(&from_a));
    let own = || account("A", &all, std::slice::from_ref(&from_a));
    assert!(check(&[own(), importer()]).is_ok() && check(&[importer(), own()]).is_ok());
    let both = account("A", &all, &[from_a.clone(), from_b]);
    assert_refusal(check(&[both, importer()]).err().unwrap_or_default(), "forms a cycle");
}

#[test]
fn a_chain_is_bounded_from_whichever_end_it_is_listed() {
    for (length, cause) in [(CHAIN_MAX, ""), (CHAIN_MAX + 1, "chain of more than")] {
        let link = |number: usize| {
            let next =
                (number < length).then(|| import(Service, &(number + 1).to_string(), "a", "a"));
            account(&number.to_string(), &[export(Service, "a")], next.as_slice())
        };
        assert_refusal(
            check(&Vec::from_iter((0..=length).map(link))).err().unwrap_or_default(),
            cause,
        );
        assert_refusal(
            check(&Vec::from_iter((0..=length).rev().map(link))).err().unwrap_or_default(),
            cause,
        );
    }
}

#[test]
fn a_snapshot_shares_what_did_not_change() {
    let importer = |name| account(name, &[], &[import(Service, "A", "a", "a")]);
    let mut ledger = ledger([account("A", &[export(Service, "a")], &[]), importer("B")]);
    let (before, _) = ledger.snapshot(NOW);
    ledger.insert(importer("B"));
    ledger.insert(importer("C"));
    let (after, _) = ledger.snapshot(NOW);
    for name in ["A", "B", "SYS", GLOBAL_NAME] {
        assert!(std::ptr::eq(find(&before, name), find(&after, name)), "{name}");
    }
    assert!(before.find("C").is_none() && !find(&after, "C").is_plain());
}

#[test]
fn many_importers_come_and_go_one_by_one() {
    let mut ledger = ledger([account("A", &[export(Stream, "a")], &[])]);
    let (mut random, mut expected) = (fastrand::Rng::with_seed(1), BTreeSet::new());
    let mut indexes_max = 0;
    for number in 0..300 {
        let name = random.usize(number / 2..=number * 2).to_string();
        let id = ledger.insert(account(&name, &[], &[import(Stream, "A", "a", "a")]));
        if !expected.insert(id) {
            expected.remove(&id);
            ledger.remove(&name);
        }
        let (accounts, _) = ledger.snapshot(NOW);
        let (indexes, mut fed) = (&find(&accounts, "A").feeds, Vec::new());
        for index in indexes {
            fed.extend(index.select(b"a", &mut Default::default()).map(|link| link.importer));
        }
        fed.sort();
        assert!(fed.iter().eq(&expected));
        indexes_max = indexes_max.max(indexes.len());
    }
    assert_eq!(indexes_max, 2);
}

/// Only the imports that a subject could take count against the search.
#[test]
fn a_cycle_is_found_through_an_account_with_very_many_imports() {
    let subjects = (0..21_000).map(|number| format!("x.{number}"));
    let mut imports = Vec::from_iter(subjects.map(|it| import(Service, "X", &it, &it)));
    imports.push(import(Service, "B", "a", "a"));
    let specs = [
        account("X", &[export(Service, "x.*")], &[]),
        account("HUB", &[export(Service, "a")], &imports),
        account("B", &[export(Service, "a")], &[import(Service, "HUB", "a", "a")]),
    ];
    assert_refusal(check(&specs).unwrap_err(), "import forms a cycle");
}

#[test]
fn a_snapshot_names_the_accounts_that_have_changed_since_another() {
    let mut ledger = ledger((0..200).map(|number| account(&number.to_string(), &[], &[])));
    let (before, _) = ledger.snapshot(NOW);
    assert_eq!(before.changed_since(&Accounts::default()).count(), 202);
    ledger.remove("7");
    ledger.insert(account("150", &[export(Stream, "a")], &[]));
    ledger.insert(account("NEW", &[], &[]));
    let (after, _) = ledger.snapshot(NOW);
    assert_eq!(Vec::from_iter(after.changed_since(&before)), ["7", "150", "NEW"]);
}
