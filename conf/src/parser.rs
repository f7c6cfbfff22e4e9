//! Recursive descent over one text. An include or an environment variable gets a parser of its own.
//!
//! ```text
//! document = { entry | "{" document "}" }
//! entry    = "include" path | key [ ":" | "=" ] value
//! value    = "{" { entry } "}" | "[" { value } "]" | string | "$" name | word
//! ```
//!
//! A line end or a comma follows each entry and item; a semicolon may follow an entry instead.

use std::path::{Path, PathBuf};
use std::{iter, mem};

use crate::cursor::Cursor;
use crate::limits::{self, INCLUDE_DEPTH_MAX, INCLUDES_MAX, SOURCE_BYTES_MAX, Spent, VALUE_BYTES};
use crate::scalar::{self, Word};
use crate::sources::{Sources, included_path};
use crate::{Cause, Data, Entry, Error, Map, Position, Value, strings};

pub(crate) fn parse(path: &Path, sources: &dyn Sources) -> Result<Map, Error> {
    let mut shared =
        Shared { sources, spent: Spent::default(), files: Vec::new(), variables: Vec::new() };
    let text = shared.read(path).map_err(|cause| Error { position: None, cause })?;
    shared.parse_file(path, text, 0)
}

/// What all the parsers of one configuration have in common.
struct Shared<'s> {
    sources: &'s dyn Sources,
    spent: Spent,
    /// The files and the environment variables being read, outermost first.
    files: Vec<PathBuf>,
    variables: Vec<String>,
}

impl Shared<'_> {
    fn read(&mut self, path: &Path) -> Result<Vec<u8>, Cause> {
        let room = SOURCE_BYTES_MAX - self.spent.source_bytes;
        let text = self.sources.file(path, room + 1);
        let text = text.map_err(|error| Cause::Unreadable { path: path.into(), error })?;
        if text.len() > room {
            return Err(Cause::SourceTooLarge(path.into()));
        }
        self.spent.source_bytes += text.len();
        Ok(text)
    }

    fn read_included(&mut self, path: &Path) -> Result<Vec<u8>, Cause> {
        if let Some(first) = self.files.iter().position(|file| file == path) {
            return Err(Cause::IncludeCycle([&self.files[first..], &[path.into()]].concat()));
        }
        if self.files.len() > INCLUDE_DEPTH_MAX {
            return Err(Cause::IncludesTooDeep);
        }
        self.spent.includes += 1;
        if self.spent.includes > INCLUDES_MAX {
            return Err(Cause::TooManyIncludes);
        }
        self.read(path)
    }

    fn parse_file(&mut self, path: &Path, text: Vec<u8>, depth: usize) -> Result<Map, Error> {
        self.files.push(path.into());
        let map = Parser::new(Cursor::in_file(path, text)?, self, depth).document()?;
        self.files.pop();
        Ok(map)
    }
}

struct Parser<'p, 's> {
    cursor: Cursor,
    shared: &'p mut Shared<'s>,
    /// The block being filled, and those around it, outermost first: the scopes of variables.
    block: Map,
    outer_blocks: Vec<Map>,
    depth: usize,
}

impl<'p, 's> Parser<'p, 's> {
    fn new(cursor: Cursor, shared: &'p mut Shared<'s>, depth: usize) -> Self {
        Self { cursor, shared, block: Map::default(), outer_blocks: Vec::new(), depth }
    }

    /// Braces at the top only group entries, which makes a JSON object a document.
    fn document(mut self) -> Result<Map, Error> {
        let mut open_braces = Vec::new();
        loop {
            self.cursor.skip_space_and_comments();
            let here = self.cursor.position();
            if self.cursor.peek().is_none() {
                return match open_braces.pop() {
                    Some(brace) => Err(Cause::Unclosed("'{'").at(&brace)),
                    None => Ok(self.block),
                };
            } else if self.cursor.eat(b'{') {
                limits::deeper(open_braces.len()).map_err(|cause| cause.at(&here))?;
                open_braces.push(here);
            } else if self.cursor.eat(b'}') {
                self.cursor.skip_space_and_comments();
                // nats-server forgives one brace too many at the very end.
                if open_braces.pop().is_none() && self.cursor.peek().is_some() {
                    return Err(Cause::Expected("a key, but this '}' closes nothing").at(&here));
                }
            } else {
                self.entry(!open_braces.is_empty())?;
                self.cursor.skip_blanks();
                // It also takes a brace that closes nothing for a separator.
                if !(open_braces.is_empty() && self.cursor.eat(b'}')) {
                    self.separator(b",;", b'}')?;
                }
            }
        }
    }

    fn entry(&mut self, in_braces: bool) -> Result<(), Error> {
        let key_position = self.cursor.position();
        let key = match self.cursor.peek() {
            Some(b'"') => strings::double_quoted_key(&mut self.cursor)?,
            Some(b'\'') => strings::verbatim(&mut self.cursor, b'\'')?,
            Some(b':' | b'=' | b',' | b';' | b']') => {
                return Err(self.cursor.error(Cause::Expected("a key")));
            }
            _ => {
                let key = strings::bare_key(&mut self.cursor)?;
                if key.eq_ignore_ascii_case("include") && self.cursor.space_width().is_some() {
                    return self.include();
                }
                key
            }
        };
        self.cursor.skip_space();
        let assigned = self.cursor.eat(b':') || self.cursor.eat(b'=');
        if in_braces {
            self.cursor.skip_space();
        } else {
            self.cursor.skip_blanks();
        }
        if let None | Some(b'\n' | b'\r' | b',' | b';' | b']' | b'}') = self.cursor.peek() {
            // To nats-server `key:;` is an empty string, and so is `key:` with nothing after it.
            let empty = match self.cursor.peek() {
                None | Some(b';') => assigned,
                Some(b',') => assigned && !in_braces,
                _ => false,
            };
            if !empty {
                return Err(Cause::MissingValue.at(&key_position));
            }
        }
        let value = self.value(&key)?;
        self.block.insert(key, Entry { key_position, value, used_as_variable: false });
        Ok(())
    }

    /// Passes what must follow an entry or an item, and stops before the next one or `close`.
    fn separator(&mut self, separators: &[u8], close: u8) -> Result<(), Error> {
        self.cursor.skip_blanks();
        let line_ends = self.cursor.at_line_end() || self.cursor.at_comment();
        self.cursor.skip_space_and_comments();
        match self.cursor.peek() {
            Some(byte) if separators.contains(&byte) => _ = self.cursor.advance(1),
            Some(byte) if byte != close && !line_ends => {
                return Err(self.cursor.error(Cause::TrailingText));
            }
            _ => {}
        }
        Ok(())
    }

    /// `key` is that of the entry which the value is in.
    fn value(&mut self, key: &str) -> Result<Value, Error> {
        let position = self.cursor.position();
        let data = match self.cursor.peek() {
            Some(b'{') => Data::Map(self.map()?),
            Some(b'[') => Data::Array(self.array(key)?),
            Some(b'"') => Data::String(strings::double_quoted(&mut self.cursor)?),
            Some(b'\'') => Data::String(strings::verbatim(&mut self.cursor, b'\'')?),
            Some(b'(') => Data::String(strings::block(&mut self.cursor)?),
            _ => match scalar::word(&mut self.cursor)? {
                Word::Literal(data) => data,
                Word::Variable(name) => {
                    self.variable(name, key, &position).map_err(|cause| cause.at(&position))?
                }
            },
        };
        // Text is paid for as source, or as a copy.
        self.shared.spent.grow_tree(VALUE_BYTES).map_err(|cause| cause.at(&position))?;
        Ok(Value { data, position })
    }

    fn map(&mut self) -> Result<Map, Error> {
        self.outer_blocks.push(mem::take(&mut self.block));
        self.bracketed("'{'", b'}', b",;", |parser| parser.entry(true))?;
        let outer = self.outer_blocks.pop().expect("pushed above");
        Ok(mem::replace(&mut self.block, outer))
    }

    fn array(&mut self, key: &str) -> Result<Vec<Value>, Error> {
        let mut items = Vec::new();
        self.bracketed("'['", b']', b",", |parser| {
            if let Some(b',' | b';' | b'}') = parser.cursor.peek() {
                return Err(parser.cursor.error(Cause::Expected("a value or ']'")));
            }
            items.push(parser.value(key)?);
            Ok(())
        })?;
        Ok(items)
    }

    /// Calls `element` for each element between the bracket here and `close`.
    fn bracketed(
        &mut self,
        bracket: &'static str,
        close: u8,
        separators: &[u8],
        mut element: impl FnMut(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let start = self.cursor.position();
        self.cursor.advance(1);
        self.depth = limits::deeper(self.depth).map_err(|cause| cause.at(&start))?;
        loop {
            self.cursor.skip_space_and_comments();
            if self.cursor.eat(close) {
                self.depth -= 1;
                return Ok(());
            } else if self.cursor.peek().is_none() {
                return Err(Cause::Unclosed(bracket).at(&start));
            }
            element(self)?;
            self.separator(separators, close)?;
        }
    }

    /// The included file starts with no variables, and its entries join the current block.
    fn include(&mut self) -> Result<(), Error> {
        self.cursor.skip_blanks();
        let position = self.cursor.position();
        let path = included_path(&position.file, &strings::include_path(&mut self.cursor)?);
        let text = self.shared.read_included(&path).map_err(|cause| cause.at(&position))?;
        self.block.merge(self.shared.parse_file(&path, text, self.depth)?);
        Ok(())
    }

    fn variable(&mut self, name: String, key: &str, reference: &Position) -> Result<Data, Cause> {
        let mut scopes = self.outer_blocks.iter_mut().chain(iter::once(&mut self.block)).rev();
        if let Some(entry) = scopes.find_map(|block| block.get_mut(&name)) {
            self.shared.spent.copy(&entry.value, self.depth)?;
            entry.used_as_variable = true;
            return Ok(entry.value.data.clone());
        }
        if self.shared.variables.contains(&name) {
            return Err(Cause::VariableCycle);
        }
        match self.shared.sources.environment(&name) {
            Some(text) => self
                .environment_value(&name, text, reference)
                .map_err(|cause| Cause::Environment { name, cause: Box::new(cause) }),
            // Within the environment even the name is part of some variable's value.
            None if !self.shared.variables.is_empty() || may_be_secret(key, &name) => {
                Err(Cause::UndefinedVariableUnnamed)
            }
            None => Err(Cause::UndefinedVariable(name)),
        }
    }

    /// An environment variable holds one value, written as in a file.
    fn environment_value(
        &mut self,
        name: &str,
        text: Vec<u8>,
        reference: &Position,
    ) -> Result<Data, Cause> {
        self.shared.spent.grow_tree(text.len())?;
        self.shared.variables.push(name.to_owned());
        let cursor = Cursor::in_environment(reference, text);
        let parser = Parser::new(cursor, self.shared, limits::deeper(self.depth)?);
        let value = parser.lone_value().map_err(|error| error.cause)?;
        self.shared.variables.pop();
        Ok(value.data)
    }

    fn lone_value(mut self) -> Result<Value, Error> {
        self.cursor.skip_space();
        let value = self.value("")?;
        self.cursor.skip_space_and_comments();
        match self.cursor.peek() {
            None => Ok(value),
            Some(_) => Err(self.cursor.error(Cause::TrailingText)),
        }
    }
}

/// Whether `key: $name` may be a secret that starts with `$` and lacks its quotes.
fn may_be_secret(key: &str, name: &str) -> bool {
    let key = key.to_ascii_lowercase();
    if ["pass", "pwd", "token", "secret", "seed", "key", "ek"].iter().any(|word| key.contains(word))
    {
        !(name.contains('_') && name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'_')))
    } else {
        !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
    }
}
