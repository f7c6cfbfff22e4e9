//! How options that were read again differ from those in force.

use std::fmt::Display;
use std::path::PathBuf;

use midge_conf::System;

use super::{Options, OptionsError, jetstream, links, mqtt, websocket};
use crate::access::spec::{Operators, Proof, Security, SharedLogin, SystemAccount, User};
use crate::accounts::SYSTEM_NAME;
use crate::protocol::{Secret, duration};

impl Options {
    /// Reads the file as it is now, under the same flags.
    pub(crate) fn reread(&self) -> Result<Options, OptionsError> {
        if self.flags.config_file.is_none() {
            return Err(OptionsError::new(
                "can only reload config when a file is provided using -c or --config",
            ));
        }
        Options::load(&self.flags, &System)
    }

    /// Names each setting in `new` that only a restart can change.
    pub(crate) fn check_reload(&self, new: &Options) -> Result<(), String> {
        // Every field is named, so that a new one cannot be left undecided.
        #[rustfmt::skip]
        let Options {
            listen, monitor, monitor_tls, allow_non_tls, http_base_path, server_name, shards,
            headers, match_cache, limits, security, jetstream, links,
            websocket, mqtt, proxy_protocol,
            has_long_ack_subjects, lame_duck: _, ocsp: _,
            client_advertise: _, tls: _, log: _, pid_file: _, ports_file_dir: _, tags: _,
            metadata: _, config_file: _, config_digest: _, warnings: _, flags: _,
        } = self;
        let (new_limits, new_security) = (&new.limits, &new.security);
        let (trust, new_trust) = (operators(security), operators(new_security));
        let fixed = [
            ("host", listen.host != new.listen.host),
            ("port", listen.port != new.listen.port),
            ("the monitoring address", *monitor != new.monitor),
            ("https", *monitor_tls != new.monitor_tls),
            ("allow_non_tls", *allow_non_tls != new.allow_non_tls),
            ("proxy_protocol", *proxy_protocol != new.proxy_protocol),
            ("websocket", !websocket::may_follow(websocket.as_ref(), new.websocket.as_ref())),
            ("mqtt", !mqtt::may_follow(mqtt.as_ref(), new.mqtt.as_ref())),
            ("http_base_path", *http_base_path != new.http_base_path),
            ("server_name", *server_name != new.server_name),
            ("shards", *shards != new.shards),
            ("no_header_support", *headers != new.headers),
            ("disable_sublist_cache", *match_cache != new.match_cache),
            ("feature_flags", *has_long_ack_subjects != new.has_long_ack_subjects),
            ("max_pending", limits.max_pending != new_limits.max_pending),
            ("max_subscriptions", limits.max_subscriptions != new_limits.max_subscriptions),
            ("max_sub_tokens", limits.max_sub_tokens != new_limits.max_sub_tokens),
            ("write_timeout", limits.write_timeout != new_limits.write_timeout),
            ("system_account", system_account(security) != system_account(new_security)),
            ("no_auth_user", !no_auth_user_may_follow(security, new_security)),
            ("auth_callout", security.callout != new_security.callout),
            ("operator", trust.operators != new_trust.operators),
            ("trusted_keys", trust.trusted_keys != new_trust.trusted_keys),
            ("resolver", trust.resolver != new_trust.resolver),
        ];
        let mut changed: Vec<_> = fixed.iter().filter(|it| it.1).map(|(name, _)| *name).collect();
        changed.extend(jetstream::reload::refused(jetstream.as_ref(), new.jetstream.as_ref()));
        changed.extend(links::reload::refused(links, &new.links));
        match changed.is_empty() {
            true => Ok(()),
            false => Err(format!("config reload not supported for {}", changed.join(", "))),
        }
    }

    /// For the log, in nats-server's words. It gives no value that could be a secret.
    pub(crate) fn changes(&self, new: &Options) -> Vec<String> {
        let mut changes = Changes { old: self, new, lines: Vec::new() };
        changes.value("debug", |it| it.log.debug);
        changes.value("trace", |it| it.log.trace);
        changes.value("trace_headers", |it| it.log.trace_headers_only);
        changes.value("logtime", |it| it.log.time);
        changes.value("logtime_utc", |it| it.log.time_utc);
        changes.value("log_file", |it| path(&it.log.file));
        changes.value("logfile_size_limit", |it| it.log.rotation.size_limit.unwrap_or(0));
        changes.value("logfile_max_num", |it| it.log.rotation.files_max.unwrap_or(0));
        changes.value("syslog", |it| it.log.syslog);
        changes.name("remote_syslog", |it| &it.log.remote_syslog);
        changes.value("lame_duck_duration", |it| duration::format(it.lame_duck.duration));
        changes.value("lame_duck_grace_period", |it| duration::format(it.lame_duck.grace));
        changes.value("max_traced_msg_len", |it| it.log.max_traced_msg_len.unwrap_or(0));
        changes.value("pid_file", |it| path(&it.pid_file));
        changes.value("ports_file_dir", |it| path(&it.ports_file_dir));
        changes.value("max_connections", |it| it.limits.max_connections);
        changes.value("max_control_line", |it| it.limits.max_control_line);
        changes.value("max_payload", |it| it.limits.max_payload);
        changes.value("ping_interval", |it| duration::format(it.limits.ping_interval));
        changes.value("ping_max", |it| it.limits.ping_max);
        changes.value("write_deadline", |it| duration::format(it.limits.write_deadline));
        changes.value("no_fast_producer_stall", |it| !it.limits.stall_fast_producers);
        // Certificates are read again, whether or not the file has changed.
        if self.tls.is_some() || new.tls.is_some() {
            let state = if new.tls.is_some() { "enabled" } else { "disabled" };
            changes.lines.push(format!("tls = {state}"));
        }
        changes.name("OCSP", |it| &it.ocsp);
        changes.name("client_advertise", |it| &it.client_advertise);
        changes.name("websocket tls", |it| &it.websocket);
        changes.name("tags", |it| &it.tags);
        changes.name("metadata", |it| &it.metadata);
        changes.name("authorization username", |it| password(it).map(|(user, _)| user));
        changes.name("authorization password", |it| password(it).map(|(_, password)| password));
        changes.name("authorization token", token);
        changes.name("authorization timeout", |it| it.security.timeout);
        changes.name("authorization users", |it| users(it, false));
        changes.name("authorization nkey users", |it| users(it, true));
        changes.name("proxies", |it| &it.security.proxies);
        changes.name("accounts", |it| &it.security.accounts);
        changes.name("jetstream max_memory_store", |it| Some(it.jetstream.as_ref()?.max_memory));
        changes.name("jetstream max_file_store", |it| Some(it.jetstream.as_ref()?.max_file));
        changes.name("jetstream limits", |it| Some(&it.jetstream.as_ref()?.limits));
        changes.name("resolver_tls", |it| operators(&it.security).resolver_tls);
        changes.name("resolver_preload", |it| operators(&it.security).preloads);
        changes.name("resolver_pinned_accounts", |it| operators(&it.security).pinned_accounts);
        changes.name("default_sentinel", |it| operators(&it.security).default_sentinel);
        changes.name("LeafNode authorization", |it| &it.security.leaves);
        changes.lines.extend(mqtt::changes(self.mqtt.as_ref(), new.mqtt.as_ref()));
        changes.lines.extend(links::reload::changes(&self.links, &new.links));
        changes.lines
    }
}

struct Changes<'a> {
    old: &'a Options,
    new: &'a Options,
    lines: Vec<String>,
}

impl<'a> Changes<'a> {
    fn name<T: PartialEq>(&mut self, name: &str, get: impl Fn(&'a Options) -> T) {
        if get(self.old) != get(self.new) {
            self.lines.push(name.into());
        }
    }

    fn value<T: PartialEq + Display>(&mut self, name: &str, get: impl Fn(&'a Options) -> T) {
        self.name(&format!("{name} = {}", get(self.new)), get);
    }
}

fn operators(security: &Security) -> Operators {
    security.operators.clone().unwrap_or_default()
}

fn system_account(security: &Security) -> &SystemAccount {
    match &security.system_account {
        SystemAccount::Named(name) if name == SYSTEM_NAME => &SystemAccount::Default,
        other => other,
    }
}

/// It may only go, together with its user.
fn no_auth_user_may_follow(old: &Security, new: &Security) -> bool {
    match (&old.no_auth_user, &new.no_auth_user) {
        (Some(name), None) => !(new.users.iter())
            .any(|it| matches!(&it.proof, Proof::Password { user, .. } if user == name)),
        (old, new) => old == new,
    }
}

fn path(path: &Option<PathBuf>) -> String {
    path.as_ref().map(|path| path.display().to_string()).unwrap_or_default()
}

fn password(options: &Options) -> Option<(&String, &Secret)> {
    match options.security.shared_login.as_ref()? {
        SharedLogin::Password { user, password } => Some((user, password)),
        SharedLogin::Token(_) => None,
    }
}

fn token(options: &Options) -> Option<&Secret> {
    match options.security.shared_login.as_ref()? {
        SharedLogin::Token(token) => Some(token),
        SharedLogin::Password { .. } => None,
    }
}

fn users(options: &Options, with_nkey: bool) -> Vec<&User> {
    let all = options.security.users.iter();
    all.filter(|user| matches!(user.proof, Proof::Nkey(_)) == with_nkey).collect()
}

#[cfg(test)]
mod tests {
    use crate::options::tests::serve;

    const USERS: &str = "authorization { users: [{ user: a }, { user: b }] }";

    #[test]
    fn what_cannot_change_is_refused_by_name() {
        let anonymous = |user| format!("{USERS}, no_auth_user: {user}");
        for (old, new, names) in [
            ("", "listen: h:1", "host, port"),
            ("", "http_port: 1", "the monitoring address"),
            ("", "http_base_path: a, server_name: b", "http_base_path, server_name"),
            ("shards { count: 2 }", "", "shards"),
            ("", "no_header_support: true", "no_header_support"),
            ("", "no_sublist_cache: true", "disable_sublist_cache"),
            ("", "max_pending: 2MB, max_subs: 1", "max_pending, max_subscriptions"),
            ("", "max_sub_tokens: 1, write_timeout: retry", "max_sub_tokens, write_timeout"),
            ("", "accounts: [S], system_account: S", "system_account"),
            ("", "no_system_account: true", "system_account"),
            (USERS, &anonymous("a"), "no_auth_user"),
            (&anonymous("a"), &anonymous("b"), "no_auth_user"),
            (&anonymous("a"), USERS, "no_auth_user"),
        ] {
            let expected = format!("config reload not supported for {names}");
            assert_eq!(serve("", old).check_reload(&serve("", new)), Err(expected), "{new}");
        }
    }

    #[test]
    fn a_flag_hides_a_change_in_the_file() {
        assert_eq!(serve("-p 9", "port: 1").check_reload(&serve("-p 9", "port: 2")), Ok(()));
    }

    #[test]
    fn changes_are_listed_without_secrets() {
        let anonymous = format!("{USERS}, no_auth_user: a");
        for (old, new, expected) in [
            (USERS, USERS, ""),
            ("", "debug: on, ping_interval: '90s'", "debug = true; ping_interval = 1m30s"),
            ("", "max_payload: 9, server_tags: a", "max_payload = 9; tags"),
            ("authorization { token: a }", "authorization { token: b }", "authorization token"),
            (&anonymous, "authorization { users: [{ user: b }] }", "authorization users"),
            ("", "accounts: ['$SYS'], system_account: '$SYS'", "accounts"),
        ] {
            let (old, new) = (serve("", old), serve("", new));
            assert_eq!(old.check_reload(&new), Ok(()));
            assert_eq!(old.changes(&new).join("; "), expected);
        }
    }
}
