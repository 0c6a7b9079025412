//! Typed access to one TOML file, in which every failure names its line.

use super::origin::{At, Origin, suggest};
use anyhow::{Error, Result};
use std::{fmt::Display, ops::RangeInclusive, path::Path, rc::Rc};
use toml::de::{DeTable, DeValue};

/// The text of a manifest.
pub struct Source {
    file: Rc<Path>,
    depth: usize,
    text: String,
    line_ends: Vec<usize>,
}

impl Source {
    /// `depth` is as in [`Origin::Line`].
    pub fn new(file: &Path, depth: usize, text: String) -> Source {
        let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
        Source { file: file.into(), depth, text, line_ends }
    }

    /// The folder to which its paths are relative.
    pub fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(Path::new(""))
    }

    pub fn origin(&self, offset: usize) -> Origin {
        let line = 1 + self.line_ends.partition_point(|&end| end < offset);
        Origin::Line { file: self.file.clone(), line, depth: self.depth }
    }

    pub fn parse(&self) -> Result<DeValue<'_>> {
        match DeTable::parse(&self.text) {
            Ok(table) => Ok(DeValue::Table(table.into_inner())),
            Err(error) => Err(self.origin(error.span().map_or(0, |span| span.start)).refuse(
                format!("this is not valid TOML: {}", error.message()),
                "write each key once, as `key = \"text\"`, `key = 4` or `key = [\"a\", \"b\"]`",
            )),
        }
    }
}

/// A key and its value, or one item of the list that a key holds.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub key: &'a str,
    pub source: &'a Source,
    offset: usize,
    value: &'a DeValue<'a>,
}

impl<'a> Value<'a> {
    /// The whole of a `document` that was parsed from `source`.
    pub fn root(source: &'a Source, document: &'a DeValue<'a>) -> Self {
        Value { key: "", source, offset: 0, value: document }
    }

    pub fn origin(self) -> Origin {
        self.source.origin(self.offset)
    }

    /// Marks `value` as written here.
    pub fn at<T>(self, value: T) -> At<T> {
        At { value, origin: self.origin() }
    }

    /// The entries of a table, in the order of the file.
    pub fn table(self) -> Result<Vec<Value<'a>>> {
        let table =
            self.value.as_table().ok_or_else(|| self.wrong_type("a table", "{ key = value }"))?;
        let mut entries: Vec<_> = table
            .iter()
            .map(|(key, value)| Value {
                key: key.get_ref(),
                offset: key.span().start,
                value: value.get_ref(),
                ..self
            })
            .collect();
        entries.sort_by_key(|entry| entry.offset);
        Ok(entries)
    }

    pub fn list(self) -> Result<Vec<Value<'a>>> {
        let items =
            self.value.as_array().ok_or_else(|| self.wrong_type("a list", "[\"a\", \"b\"]"))?;
        let item = |item: &'a toml::Spanned<DeValue<'a>>| match item.get_ref() {
            value @ DeValue::String(_) => Ok(Value { offset: item.span().start, value, ..self }),
            other => Err(self.source.origin(item.span().start).refuse(
                format!("`{}` lists names, but this is of type {}", self.key, other.type_str()),
                format!("write it like `{} = [\"a\", \"b\"]`", self.key),
            )),
        };
        items.iter().map(item).collect()
    }

    /// The items of a list, or a string as the only one.
    pub fn one_or_list(self) -> Result<Vec<Value<'a>>> {
        if self.value.is_str() { Ok(vec![self]) } else { self.list() }
    }

    pub fn text(self) -> Result<&'a str> {
        self.value.as_str().ok_or_else(|| self.wrong_type("a string", "\"text\""))
    }

    pub fn boolean(self) -> Result<bool> {
        self.value.as_bool().ok_or_else(|| self.wrong_type("true or false", true))
    }

    /// The meaning of a string that must be one of a few words.
    pub fn choice<T: Copy>(self, words: &[(&str, T)]) -> Result<T> {
        let text = self.text()?;
        words.iter().find(|(word, _)| *word == text).map(|&(_, meaning)| meaning).ok_or_else(|| {
            self.origin().refuse(
                format!("unknown value `{text}` for `{}`", self.key),
                suggest(text, words.iter().map(|(word, _)| *word)),
            )
        })
    }

    pub fn number<T: TryFrom<i64> + PartialOrd + Display>(
        self,
        range: RangeInclusive<T>,
    ) -> Result<T> {
        let (least, most) = (range.start(), range.end());
        let written =
            self.value.as_integer().ok_or_else(|| self.wrong_type("a whole number", least))?;
        i64::from_str_radix(written.as_str(), written.radix())
            .ok()
            .and_then(|number| T::try_from(number).ok())
            .filter(|number| range.contains(number))
            .ok_or_else(|| {
                self.origin().refuse(
                    format!("`{} = {written}` is out of range", self.key),
                    format!("use a number from {least} to {most}"),
                )
            })
    }

    /// A list of numbers.
    pub fn numbers(self, range: RangeInclusive<u32>) -> Result<Vec<u32>> {
        let items = self.value.as_array().ok_or_else(|| self.wrong_type("a list", "[1, 2]"))?;
        let number = |item: &'a toml::Spanned<DeValue<'a>>| {
            Value { offset: item.span().start, value: item.get_ref(), ..self }.number(range.clone())
        };
        items.iter().map(number).collect()
    }

    /// The error for a key of `table` that is none of `known`.
    pub fn unknown_key(self, table: &str, known: &[&str]) -> Error {
        self.origin().refuse(
            format!("unknown key `{}` {table}", self.key),
            suggest(self.key, known.iter().copied()),
        )
    }

    fn wrong_type(self, wanted: &str, example: impl Display) -> Error {
        self.origin().refuse(
            format!("`{}` must be {wanted}, but is of type {}", self.key, self.value.type_str()),
            format!("write it like `{} = {example}`", self.key),
        )
    }
}
