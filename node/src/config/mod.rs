//! Loads TOML so that every mistake is reported at its line.
//!
//! Two conventions are applied to the parsed tree first. A relative path in a key named `path`, `port`,
//! `*_file` or `*_dir`, or in `[cluster.kafka.property_files]`, starts at the file's own folder. And a
//! table in a list, such as `[[stage]]`, has its keys moved under its `kind`: serde would lose their
//! lines if it had to look for the tag.

mod tree;

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// The lists whose tables have a `kind`, and the keys that all their kinds share.
const LISTS_OF_KINDS: [(&str, &[&str]); 4] = [
    ("grid_source", &["topic", "grid", "session"]),
    ("stage", &["meter", "channel"]),
    ("source", &[]),
    ("destination", &["name"]),
];

/// The file's text, whichever byte order mark an editor gave it.
pub fn read(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into())
}

/// A password in a file of its own, less the line end that an editor adds.
pub fn read_secret(path: &Path) -> Result<String> {
    Ok(read(path)?.trim_end_matches(['\r', '\n']).into())
}

pub fn load<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let (text, absolute) = (read(path)?, std::path::absolute(path)?);
    parse(&text, absolute.parent().unwrap_or(&absolute))
        .map_err(|error| anyhow!("{}: {error}", path.display()))
}

pub fn parse<T: DeserializeOwned>(text: &str, folder: &Path) -> Result<T> {
    let mut root = DeTable::parse(text).map_err(|error| anyhow!(explain(error, text)))?;
    anchor_paths(root.get_mut(), folder);
    let property_files = ["cluster", "kafka", "property_files"];
    let files =
        property_files.into_iter().try_fold(root.get_mut(), |table, key| tables(table.get_mut(key)?).pop());
    files.into_iter().flat_map(|files| files.iter_mut()).for_each(|(_, path)| anchor(path, folder));
    let mut places = Vec::new();
    for (key, value) in root.get_mut().iter_mut() {
        dates_to_text(value);
        let list =
            LISTS_OF_KINDS.iter().find(|(list, _)| list == key.get_ref() && value.get_ref().is_array());
        for (table, number) in tables(value).into_iter().zip(1..) {
            anchor_paths(table, folder);
            if let Some((list, shared)) = list {
                let kind = table.get("kind").and_then(|kind| kind.get_ref().as_str()).unwrap_or("no kind");
                places.push((span(table), format!("{list} {number} ({kind}) is wrong: ")));
                nest_under_kind(table, shared);
            }
        }
    }
    tree::deserialize(root).map_err(|error| {
        // A check of a whole list names the stage itself, and has only the list's first line.
        if error.message().starts_with("stage ") {
            return anyhow!("{}", error.message());
        }
        let place = error.span().and_then(|at| places.iter().find(|(span, _)| span.contains(&at.start)));
        anyhow!("{}{}", place.map_or("", |(_, name)| name), explain(error, text))
    })
}

/// Shows the line, unless it may hold a secret: errors end up in logs.
fn explain(mut error: toml::de::Error, text: &str) -> String {
    let at = error.span().map_or(0, |span| text.floor_char_boundary(span.start));
    let number = text[..at].matches('\n').count();
    let line = text.lines().nth(number).unwrap_or_default().to_lowercase();
    if !["pas", "pw", "token", "secret", "auth", "@", "http"].iter().any(|sign| line.contains(sign)) {
        error.set_input(Some(text));
        return error.to_string();
    }
    let quotes_the_value = error.message().starts_with("invalid");
    let cause = error.message().rsplit_once(", expected").filter(|_| quotes_the_value);
    let cause = cause.map_or(error.message().into(), |(_, expected)| format!("expected{expected}"));
    let is_key = |key: &&str| key.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    let key = line.split_once('=').map(|(key, _)| key.trim()).filter(is_key);
    let key = key.map_or(String::new(), |key| format!("`{key}`: "));
    format!("TOML parse error at line {}: {key}{cause}", number + 1)
}

/// From its first key to its last value.
fn span(table: &DeTable<'_>) -> Range<usize> {
    let start = table.keys().map(|key| key.span().start).min().unwrap_or(0);
    start
        ..table
            .values()
            .map(|value| value.get_ref().as_table().map_or(0, |inner| span(inner).end).max(value.span().end))
            .max()
            .unwrap_or(0)
}

/// A date means the same with or without quotes.
fn dates_to_text(value: &mut Spanned<DeValue<'_>>) {
    match value.get_mut() {
        DeValue::Table(table) => table.iter_mut().for_each(|(_, value)| dates_to_text(value)),
        DeValue::Array(items) => items.iter_mut().for_each(dates_to_text),
        DeValue::Datetime(date) => *value.get_mut() = DeValue::String(date.to_string().into()),
        _ => {}
    }
}

/// The value as a table, or the tables in it if it is a list.
fn tables<'a, 'i>(value: &'a mut Spanned<DeValue<'i>>) -> Vec<&'a mut DeTable<'i>> {
    match value.get_mut() {
        DeValue::Table(table) => vec![table],
        DeValue::Array(items) => items.iter_mut().flat_map(tables).collect(),
        _ => Vec::new(),
    }
}

fn anchor_paths(table: &mut DeTable<'_>, folder: &Path) {
    for (key, value) in table.iter_mut() {
        let key = key.get_ref();
        if key == "path" || key == "port" || key.ends_with("_file") || key.ends_with("_dir") {
            anchor(value, folder);
        }
    }
}

fn anchor(value: &mut Spanned<DeValue<'_>>, folder: &Path) {
    if let DeValue::String(path) = value.get_mut() {
        *path = folder.join(&**path).to_string_lossy().into_owned().into();
    }
}

/// Turns `{kind = "sigma", k = 4}` into `{kind = {sigma = {k = 4}}}`. With no `kind`, it leaves
/// only the shared keys, so that the error is about the missing kind.
fn nest_under_kind(table: &mut DeTable<'_>, shared: &[&str]) {
    let kind = table.remove_entry("kind");
    let (outer, inner): (DeTable<'_>, DeTable<'_>) =
        std::mem::take(table).into_iter().partition(|(key, _)| shared.contains(&key.get_ref().as_ref()));
    *table = outer;
    let Some((key, mut kind)) = kind else { return };
    if let DeValue::String(name) = kind.get_ref() {
        let nested =
            (Spanned::new(kind.span(), name.clone()), Spanned::new(kind.span(), DeValue::Table(inner)));
        *kind.get_mut() = DeValue::Table([nested].into_iter().collect());
    }
    table.insert(key, kind);
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use serde::Deserialize;

    use super::*;

    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Config {
        state_dir: PathBuf,
        stage: Vec<Stage>,
    }

    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Stage {
        kind: Kind,
        meter: Option<String>,
    }

    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(deny_unknown_fields, rename_all = "snake_case")]
    enum Kind {
        Sigma(Sigma),
    }

    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Sigma {
        k: f64,
    }

    fn with_stage(lines: &str) -> Result<Config, String> {
        parse(&format!("state_dir = 'state'\n[[stage]]\n{lines}"), Path::new("/etc/x"))
            .map_err(|e| e.to_string())
    }

    #[test]
    fn kinds_are_nested_and_paths_anchored() {
        let stage = vec![Stage { kind: Kind::Sigma(Sigma { k: 4.0 }), meter: Some("a".into()) }];
        let expected = Config { state_dir: "/etc/x/state".into(), stage };
        assert_eq!(with_stage("k = 4\nmeter = 'a'\nkind = 'sigma'"), Ok(expected));
    }

    #[test]
    fn a_secret_keeps_its_spaces_and_loses_what_an_editor_adds() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{FEFF} open sesame \r\n").unwrap();
        assert_eq!(read_secret(file.path()).unwrap(), " open sesame ");
    }

    #[test]
    fn a_line_that_may_hold_a_secret_is_not_shown() {
        for line in ["password = hunter2", "pasword = 'hunter2'", "k = 'mqtt://ann:hunter2@host'"] {
            let error = with_stage(&format!("kind = 'sigma'\n{line}")).unwrap_err();
            assert!(error.contains("line 4") && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn mistakes_inside_a_kind_point_at_their_line() {
        for (lines, line, cause) in [
            ("kind = 'sigma'\nk = 4\nwindw = '1h'", "line 5", "unknown field `windw`"),
            ("kind = 'sigma'\nk = 'four'", "line 4", "stage 1 (sigma) is wrong"),
            ("k = 4\nkind = 'sigmoid'", "line 4", "unknown variant `sigmoid`"),
            ("k = 4", "line 2", "missing field `kind`"),
        ] {
            let error = with_stage(lines).unwrap_err();
            assert!(error.contains(line) && error.contains(cause), "{error}");
        }
    }
}
