//! The language of destinations: `$1`, `{{wildcard(1)}}` and the other functions.

use super::{CALLS_MAX, Cut, Part, Transform};
use crate::subject::Pattern;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TransformError {
    #[error("invalid subject {0:?}")]
    InvalidSubject(String),
    #[error("a destination cannot hold `*`: name the wildcard, as in {{{{wildcard(1)}}}}")]
    UnnamedWildcard,
    #[error("either both subjects must end in `>`, or neither")]
    UnmatchedRest,
    #[error("unknown function in {0:?}")]
    UnknownFunction(String),
    #[error("wrong number of arguments in {0:?}")]
    ArgumentCount(String),
    #[error("invalid argument in {0:?}")]
    InvalidArgument(String),
    #[error("wildcard index out of range in {0:?}")]
    NoSuchWildcard(String),
    #[error("an import can use no function but wildcard(), and has {0:?}")]
    Irreversible(String),
    #[error("an import must use every wildcard of its subject")]
    UnusedWildcard,
    #[error("a destination can use wildcards and functions at most {CALLS_MAX} times")]
    TooManyCalls,
}

/// Refuses whitespace too, which in a subject would break the frame that carries it.
pub fn check_pattern(pattern: &str) -> Result<(), TransformError> {
    let is_unprintable = |byte: u8| byte == b' ' || byte.is_ascii_control();
    if Pattern::parse(pattern.as_bytes()).is_none() || pattern.bytes().any(is_unprintable) {
        return Err(TransformError::InvalidSubject(pattern.into()));
    }
    Ok(())
}

impl Transform {
    pub fn new(source: &str, destination: &str) -> Result<Self, TransformError> {
        check_pattern(source)?;
        let wildcard_count = count_wildcards(source);
        let tokens = destination.split('.').map(|token| match token {
            "*" => Err(TransformError::UnnamedWildcard),
            _ => Token::parse(token, destination, wildcard_count),
        });
        Self::assemble(source, &tokens.collect::<Result<Vec<_>, _>>()?, destination)
    }

    /// An import's renaming of `remote` to `local`, whose `*` tokens stand for the remote ones in
    /// order. Returns the local pattern, the transform to it, and the transform from it.
    pub fn both_ways(remote: &str, local: &str) -> Result<(String, Self, Self), TransformError> {
        check_pattern(remote)?;
        let wildcard_count = count_wildcards(remote);
        let (mut pattern, mut inward, mut named) = (Vec::new(), Vec::new(), Vec::new());
        let mut unnamed = 0..wildcard_count;
        for text in local.split('.') {
            let token = match text {
                "*" => unnamed.next().map(|wildcard| Token::Function(Part::Wildcard(wildcard))),
                _ => Some(Token::parse(text, local, wildcard_count)?),
            };
            let token = token.ok_or_else(|| TransformError::NoSuchWildcard(local.into()))?;
            match token {
                Token::Function(Part::Wildcard(wildcard)) => {
                    named.push(wildcard);
                    pattern.push("*");
                }
                Token::Function(_) => return Err(TransformError::Irreversible(text.into())),
                Token::Plain(_) => pattern.push(text),
            }
            inward.push(token);
        }
        if !(0..wildcard_count).all(|wildcard| named.contains(&wildcard)) {
            return Err(TransformError::UnusedWildcard);
        }
        // As in nats-server, the same numbers apply on the way out. That is the inverse unless
        // three or more wildcards rotate.
        let mut named = named.into_iter();
        let outward = remote.split('.').map(|text| match text {
            "*" => Token::Function(Part::Wildcard(named.next().expect("each one is named"))),
            _ => Token::Plain(text),
        });
        let pattern = pattern.join(".");
        let inward = Self::assemble(remote, &inward, local)?;
        let outward = Self::assemble(&pattern, &outward.collect::<Vec<_>>(), remote)?;
        Ok((pattern, inward, outward))
    }

    /// Gives every subject the same name.
    pub fn constant(subject: &str) -> Self {
        Self { wildcards: [].into(), parts: [Part::Text(subject.into())].into() }
    }

    /// Replaces a subject's first `skip` bytes by `prefix`.
    pub fn prefix(skip: usize, prefix: &str) -> Self {
        let text = (!prefix.is_empty()).then(|| Part::Text(prefix.into()));
        Self {
            wildcards: [].into(),
            parts: text.into_iter().chain([Part::Tail { skip }]).collect(),
        }
    }

    fn assemble(source: &str, tokens: &[Token], written: &str) -> Result<Self, TransformError> {
        let is_rest = |token: &Token| matches!(token, Token::Plain(">"));
        let (last, leading) = tokens.split_last().expect("a split yields a token");
        if leading.iter().any(is_rest) {
            return Err(TransformError::InvalidSubject(written.into()));
        }
        let source: Vec<&str> = source.split('.').collect();
        if is_rest(last) != (source.last() == Some(&">")) {
            return Err(TransformError::UnmatchedRest);
        }
        let calls = tokens.iter().map(|token| match token {
            Token::Plain(_) => 0,
            Token::Function(Part::Partition { wildcards, .. }) => wildcards.len().max(1),
            Token::Function(_) => 1,
        });
        if calls.sum::<usize>() > CALLS_MAX {
            return Err(TransformError::TooManyCalls);
        }
        if let Some(transform) = Self::as_prefix(&source, tokens) {
            return Ok(transform);
        }
        let mut parts = Vec::new();
        for (position, token) in tokens.iter().enumerate() {
            if position > 0 {
                push_text(&mut parts, ".");
            }
            match token {
                Token::Plain(">") => parts.push(Part::Rest { position: source.len() - 1 }),
                Token::Plain(text) => push_text(&mut parts, text),
                Token::Function(part) => parts.push(part.clone()),
            }
        }
        let wildcards = (0..source.len()).filter(|&position| source[position] == "*").collect();
        Ok(Self { wildcards, parts: parts.into() })
    }

    /// Most transforms change only what precedes the first wildcard, and need not find tokens.
    fn as_prefix(source: &[&str], tokens: &[Token]) -> Option<Self> {
        let (old, kept) =
            source.split_at(source.iter().position(|text| matches!(*text, "*" | ">"))?);
        let (new, tail) = tokens.split_at(tokens.len().checked_sub(kept.len())?);
        let mut wildcards = 0..;
        let is_kept = kept.iter().zip(tail).all(|(text, token)| match token {
            Token::Plain(plain) => plain == text,
            Token::Function(Part::Wildcard(named)) => {
                *text == "*" && wildcards.next() == Some(*named)
            }
            Token::Function(_) => false,
        });
        let prefix = new.iter().map(|token| match token {
            Token::Plain(text) => Some(format!("{text}.")),
            Token::Function(_) => None,
        });
        let (skip, prefix) =
            (old.iter().map(|text| text.len() + 1), prefix.collect::<Option<String>>()?);
        is_kept.then(|| Self::prefix(skip.sum(), &prefix))
    }
}

fn count_wildcards(pattern: &str) -> usize {
    pattern.split('.').filter(|token| *token == "*").count()
}

fn push_text(parts: &mut Vec<Part>, text: &str) {
    match parts.last_mut() {
        Some(Part::Text(last)) => last.extend_from_slice(text.as_bytes()),
        _ => parts.push(Part::Text(text.into())),
    }
}

enum Token<'a> {
    Plain(&'a str),
    Function(Part),
}

impl<'a> Token<'a> {
    fn parse(text: &'a str, subject: &str, wildcard_count: usize) -> Result<Self, TransformError> {
        let call = Call { text, wildcard_count };
        if let Some(number) = text.strip_prefix('$').filter(|rest| rest.parse::<i64>().is_ok()) {
            return Ok(Self::Function(Part::Wildcard(call.wildcard(number)?)));
        }
        if let Some(inner) = text.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}")) {
            return call.function(inner).map(Self::Function);
        }
        check_pattern(text).map_err(|_| TransformError::InvalidSubject(subject.into()))?;
        Ok(Self::Plain(text))
    }
}

/// A token that names a function.
struct Call<'a> {
    text: &'a str,
    wildcard_count: usize,
}

impl Call<'_> {
    fn function(&self, inner: &str) -> Result<Part, TransformError> {
        let unknown = || TransformError::UnknownFunction(self.text.into());
        let call = inner.trim().strip_suffix(')').and_then(|call| call.split_once('('));
        let (name, arguments) = call.ok_or_else(unknown)?;
        let arguments: Vec<&str> = arguments.split(',').map(str::trim).collect();
        let miscounted = || TransformError::ArgumentCount(self.text.into());
        let cut = |cut| match arguments[..] {
            [wildcard, size] => {
                let size = self.number::<i32>(size)?.try_into().unwrap_or(0);
                Ok(Part::Cut { wildcard: self.wildcard(wildcard)?, cut, size })
            }
            _ => Err(miscounted()),
        };
        match (&*name.trim_end().to_ascii_lowercase(), &arguments[..]) {
            ("wildcard", [wildcard]) => Ok(Part::Wildcard(self.wildcard(wildcard)?)),
            ("random", [count]) => Ok(Part::Random { count: self.count(count)? }),
            ("partition", [count, named @ ..]) => {
                let wildcards = named.iter().map(|wildcard| self.wildcard(wildcard));
                let wildcards = wildcards.collect::<Result<_, _>>()?;
                Ok(Part::Partition { count: self.count(count)?, wildcards })
            }
            ("split", [wildcard, delimiter]) => {
                check_pattern(delimiter).map_err(|_| self.invalid())?;
                let delimiter = delimiter.as_bytes().into();
                Ok(Part::Split { wildcard: self.wildcard(wildcard)?, delimiter })
            }
            ("wildcard" | "random" | "partition" | "split", _) => Err(miscounted()),
            ("splitfromleft", _) => cut(Cut::SplitFromLeft),
            ("splitfromright", _) => cut(Cut::SplitFromRight),
            ("slicefromleft", _) => cut(Cut::SliceFromLeft),
            ("slicefromright", _) => cut(Cut::SliceFromRight),
            ("left", _) => cut(Cut::Left),
            ("right", _) => cut(Cut::Right),
            _ => Err(unknown()),
        }
    }

    fn wildcard(&self, argument: &str) -> Result<usize, TransformError> {
        match usize::try_from(self.number::<i64>(argument)?) {
            Ok(number) if (1..=self.wildcard_count).contains(&number) => Ok(number - 1),
            _ => Err(TransformError::NoSuchWildcard(self.text.into())),
        }
    }

    /// A count of 0 always gives 0, as one of 1 does.
    fn count(&self, argument: &str) -> Result<u32, TransformError> {
        let count = u32::try_from(self.number::<i32>(argument)?).map_err(|_| self.invalid())?;
        Ok(count.max(1))
    }

    fn number<T: std::str::FromStr>(&self, argument: &str) -> Result<T, TransformError> {
        argument.parse().map_err(|_| self.invalid())
    }

    fn invalid(&self) -> TransformError {
        TransformError::InvalidArgument(self.text.into())
    }
}
