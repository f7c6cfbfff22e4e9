//! Why a configuration could not be read. No cause has room for a value.

use std::io;
use std::path::PathBuf;

use crate::Position;
use crate::limits::{
    INCLUDE_DEPTH_MAX, INCLUDES_MAX, NESTING_MAX, SOURCE_BYTES_MAX, TREE_BYTES_MAX,
};

#[derive(Debug, thiserror::Error)]
#[error(
    "{}{}{cause}",
    .position.as_ref().map(|at| format!("{at}: ")).unwrap_or_default(),
    if .cause.is_syntax() { "Parse error: " } else { "" }
)]
pub struct Error {
    /// Absent only when the first file cannot be read at all.
    pub position: Option<Position>,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("cannot read {}: {error}", .path.display())]
    Unreadable { path: PathBuf, error: io::Error },
    #[error("the file is UTF-16; save it as UTF-8")]
    Utf16,
    #[error("a NUL byte; this is not a UTF-8 text file")]
    Nul,
    #[error("this text is not valid UTF-8")]
    NotUtf8,

    #[error("expected {0}")]
    Expected(&'static str),
    #[error("this {0} is never closed")]
    Unclosed(&'static str),
    #[error("this key has no value")]
    MissingValue,
    #[error("expected the value to end here; quote a string that holds spaces or punctuation")]
    TrailingText,
    #[error("a number must start with a digit; quote a string that starts with '.' or '-'")]
    NumberStart,
    #[error(
        r#"invalid escape; use \t, \n, \r, \b, \f, \", \\, \/, \xXX or \uXXXX, or single quotes"#
    )]
    InvalidEscape,
    #[error("this number is out of range")]
    OutOfRange,
    #[error("there is no such date or time")]
    InvalidDatetime,

    #[error("variable reference for '{0}' can not be found in the file or the environment")]
    UndefinedVariable(String),
    /// The same, where the name may really be a secret that starts with `$`.
    #[error("variable reference can not be found; quote a string that starts with '$'")]
    UndefinedVariableUnnamed,
    #[error("variable reference cycle")]
    VariableCycle,
    #[error("in environment variable {name}: {cause}")]
    Environment { name: String, cause: Box<Cause> },

    #[error("include cycle: {}", chain(.0))]
    IncludeCycle(Vec<PathBuf>),
    #[error("includes are nested more than {INCLUDE_DEPTH_MAX} deep")]
    IncludesTooDeep,
    #[error("more than {INCLUDES_MAX} files are included")]
    TooManyIncludes,
    #[error("values are nested more than {NESTING_MAX} deep")]
    TooDeep,
    #[error("with {}, the configuration is larger than {} MiB", .0.display(), SOURCE_BYTES_MAX >> 20)]
    SourceTooLarge(PathBuf),
    #[error("the configuration expands to more than {} MiB", TREE_BYTES_MAX >> 20)]
    TreeTooLarge,
}

impl Cause {
    /// Launchers know these by nats-server's words for them.
    fn is_syntax(&self) -> bool {
        matches!(
            self,
            Self::Expected(_)
                | Self::Unclosed(_)
                | Self::MissingValue
                | Self::TrailingText
                | Self::NumberStart
                | Self::InvalidEscape
        )
    }

    pub(crate) fn at(self, position: &Position) -> Error {
        Error { position: Some(position.clone()), cause: self }
    }
}

fn chain(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(" -> ")
}
