//! Flags and config files, the small languages within them, and a server that runs by the result.
//!
//! Steps: `c` the file, `i` a file named `more`, `e` the variable `VALUE`, `f` flags, `n` what a
//! client then sends, `h` what the monitor is asked, and `w` wait. `t` is a transform's source, its
//! destination and a subject, a line each.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::{Arc, LazyLock};

use midge_storage::disk::Simulated;

use super::caller::Caller;
use super::script::{Script, line, period};
use super::server::Server;
use super::wire::Clock;
use super::{api, certificates, jwt, link};
use crate::options::fuzz::invoke;
use crate::options::{Invocation, Options};
use crate::protocol::{format_duration, parse_duration};
use crate::subject::{Pattern, Transform, is_literal, overlap};

/// With those of a script, they are all the files that there are.
static FILES: LazyLock<[(&str, Vec<u8>); 3]> = LazyLock::new(|| {
    let (certificate, key) = certificates::pem_pair();
    [("cert", certificate), ("key", key), ("operator", jwt::operator().into())]
});

pub fn run(script: Script) {
    let text = |wanted| {
        let parts = script.steps().filter(|&(letter, _)| letter == wanted).map(|(_, text)| text);
        jwt::with_keys(&parts.collect::<Vec<_>>().join(&b'\n'))
    };
    script.steps().filter(|&(letter, _)| letter == b't').for_each(|(_, text)| transform(text));
    let files = [("main", text(b'c')), ("more", text(b'i')), ("$VALUE", text(b'e'))];
    let Ok(options) = load(&text(b'f'), &files) else { return };
    assert_eq!(options.check_reload(&options), Ok(()));
    if let Ok(other) = load(&text(b'f'), &[("main", text(b'i'))]) {
        _ = (options.check_reload(&other), options.changes(&other));
    }

    let started =
        Server::start(Arc::new(options), script.shape, Simulated::new(0), Clock::default());
    let Ok(mut server) = started else { return };
    for letter in *b"lrgLRG" {
        link::opening(&mut server, letter, b"").map(|opening| server.link(opening));
    }
    let mut client = Caller::new(&mut server, "a");
    for (letter, bytes) in script.steps() {
        match letter {
            b'n' => _ = client.publish(&mut server, bytes),
            b'h' => api::ask_monitor(&server, bytes),
            b'w' => server.wait(period(bytes)),
            _ => {}
        }
    }
}

pub fn read(config: &str) -> Result<Options, String> {
    load(b"", &[("main", jwt::with_keys(config.as_bytes()))])
}

fn load(flags: &[u8], files: &[(&'static str, Vec<u8>)]) -> Result<Options, String> {
    let flags = flags.split(|byte| b" \n".contains(byte)).filter(|word| !word.is_empty());
    let flags = [&b"-c"[..], b"main"].into_iter().chain(flags);
    match invoke(flags.map(|word| OsString::from_vec(word.into())), [files, &*FILES].concat()) {
        Ok(Invocation::Serve(options)) => Ok(*options),
        Ok(other) => Err(format!("{other:?}")),
        Err(error) => Err(error.to_string()),
    }
}

fn transform(text: &[u8]) {
    let (source, rest) = line(text);
    let (destination, subject) = line(rest);
    let [source, destination] = [source, destination].map(String::from_utf8_lossy);
    if let Ok(duration) = parse_duration(&source) {
        assert_eq!(parse_duration(&format_duration(duration)), Ok(duration));
    }
    let is_plain = |subject: &[u8]| !subject.iter().any(|byte| b" \t\r\n".contains(byte));
    let is_subject = Pattern::parse(subject).is_some() && is_literal(subject) && is_plain(subject);
    let renaming = Transform::both_ways(&source, &destination).map(|(_, there, _)| there);
    for transform in [Transform::new(&source, &destination), renaming].into_iter().flatten() {
        let (mut renamed, random) = (Vec::new(), &mut fastrand::Rng::with_seed(0));
        if is_subject
            && overlap::contains(source.as_bytes(), subject)
            && transform.apply(subject, random, &mut renamed)
        {
            assert!(!renamed.is_empty() && is_plain(&renamed), "{}", renamed.escape_ascii());
        }
    }
}
