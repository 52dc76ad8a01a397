//! A plan while it is written: its text as the JSON that forms hold, that JSON as text, and the place of a mistake.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use toml_edit::{ArrayOfTables, DocumentMut, InlineTable, Item, Table};

/// These come first in a table, in this order.
const LEADING: [&str; 6] = ["kind", "name", "source", "delivery", "stage", "destination"];
/// A longer list has each item on a line of its own.
const LONGEST_LIST: usize = 60;

pub type Tree = Map<String, Value>;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NewDraft {
    /// TOML.
    Text(String),
    /// The same tables and keys, as JSON.
    Plan(Tree),
}

#[derive(Serialize, JsonSchema)]
pub struct Draft {
    pub text: String,
    /// Null if the text is no TOML.
    pub plan: Option<Tree>,
    /// The first thing that keeps it from running.
    pub mistake: Option<Mistake>,
}

#[derive(Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Mistake {
    /// Keys with dots between them, and places in lists from 0: `stage.1.rate`. Empty for the whole plan.
    pub path: String,
    pub line: Option<usize>,
    pub cause: String,
}

pub fn read(text: &str) -> Option<Tree> {
    let table = text.parse::<DocumentMut>().ok()?.into_table();
    Some(tree(&table.into_inline_table()))
}

fn tree(table: &InlineTable) -> Tree {
    table.iter().map(|(key, value)| (key.into(), json(value))).collect()
}

fn json(value: &toml_edit::Value) -> Value {
    use toml_edit::Value::*;
    match value {
        String(text) => text.value().as_str().into(),
        Integer(number) => (*number.value()).into(),
        Float(number) => (*number.value()).into(),
        Boolean(is) => (*is.value()).into(),
        Datetime(time) => time.value().to_string().into(),
        Array(items) => items.iter().map(json).collect(),
        InlineTable(table) => tree(table).into(),
    }
}

/// Each key has a line of its own, so that a mistake's line tells its key.
pub fn write(plan: &Tree) -> String {
    let mut document = DocumentMut::new();
    for (key, value) in in_order(plan) {
        let tables =
            value.as_array().and_then(|items| items.iter().map(Value::as_object).collect::<Option<Vec<_>>>());
        document[key] = match (value, tables) {
            (_, Some(tables)) => tables.into_iter().map(table).collect::<ArrayOfTables>().into(),
            (Value::Object(tree), _) => table(tree).into(),
            _ => toml(value).into(),
        };
    }
    document.to_string().trim_start().into()
}

/// Tables in it are written with dotted keys.
fn table(tree: &Tree) -> Table {
    let item = |value: &Value| match value {
        Value::Object(inner) if !inner.is_empty() => {
            let mut inner = table(inner);
            inner.set_dotted(true);
            Item::Table(inner)
        }
        _ => {
            let mut value = toml(value);
            if let Some(items) = value.as_array_mut().filter(|items| items.to_string().len() > LONGEST_LIST) {
                items.iter_mut().for_each(|item| item.decor_mut().set_prefix("\n  "));
                items.set_trailing_comma(true);
                items.set_trailing("\n");
            }
            value.into()
        }
    };
    in_order(tree).map(|(key, value)| (key, item(value))).collect()
}

fn toml(value: &Value) -> toml_edit::Value {
    match value {
        Value::Null => "".into(),
        Value::Bool(is) => (*is).into(),
        Value::Number(number) => {
            number.as_i64().map_or_else(|| number.as_f64().unwrap_or_default().into(), Into::into)
        }
        Value::String(text) => text.into(),
        Value::Array(items) => items.iter().map(toml).collect(),
        Value::Object(tree) => in_order(tree).map(|(key, value)| (key, toml(value))).collect(),
    }
}

/// TOML has no null, so such a key is left out.
fn in_order(tree: &Tree) -> impl Iterator<Item = (&str, &Value)> {
    let leading = LEADING.into_iter().filter_map(|key| tree.get_key_value(key));
    let all = leading.chain(tree.iter().filter(|(key, _)| !LEADING.contains(&key.as_str())));
    all.filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.as_str(), value))
}

impl Mistake {
    /// Takes apart the words in which a plan with this text was refused.
    pub fn locate(refusal: &str, text: &str) -> Mistake {
        let (mut path, mut cause, mut line) = (Vec::new(), refusal, None);
        if let Some((place, rest)) =
            refusal.split_once(" is wrong: ").filter(|(place, _)| !place.contains('\n'))
        {
            let mut words = place.trim_matches(['[', ']']).split(' ');
            path.extend(words.next().map(String::from));
            path.extend(
                words
                    .next()
                    .and_then(|number| number.parse::<usize>().ok()?.checked_sub(1))
                    .map(|at| at.to_string()),
            );
            cause = rest;
        }
        if let Some(rest) = cause.strip_prefix("TOML parse error at line ") {
            let digits = rest.chars().take_while(char::is_ascii_digit).count();
            line = rest[..digits].parse::<usize>().ok();
            cause = rest[digits..].trim_end().lines().last().unwrap_or_default().trim_start_matches(": ");
        }
        let above: Vec<_> = text.lines().take(line.unwrap_or(0)).collect();
        let header = above.iter().rev().find_map(|line| line.strip_prefix('['));
        if path.is_empty() {
            path.extend(header.map(|header| header.trim_matches(['[', ']']).to_string()));
        }
        // A key that is missing has no line, and a check of values none either. Both name it.
        let named = cause.split('`').nth(1).filter(|_| line.is_none() || cause.contains("missing field"));
        let named = named.filter(|key| !path.is_empty() || LEADING.contains(key));
        // The items of a long list are indented under its key.
        let written = above
            .iter()
            .rfind(|line| !line.starts_with(' '))
            .and_then(|line| line.split_once('='))
            .map(|(key, _)| key.trim());
        path.extend(named.or(written).map(String::from));
        Mistake { path: path.join("."), line, cause: cause.into() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plans::Spec;

    fn any_value(random: &mut fastrand::Rng, depth: u8) -> Value {
        match random.u8(..if depth == 0 { 4 } else { 6 }) {
            0 => any_text(random).into(),
            1 => random.i64(..).into(),
            2 => (random.f64() * 10f64.powi(random.i32(-9..30))).into(),
            3 => random.bool().into(),
            4 => (0..random.u8(1..4)).map(|_| any_value(random, depth - 1)).collect(),
            _ => any_tree(random, depth - 1).into(),
        }
    }

    fn any_text(random: &mut fastrand::Rng) -> String {
        let pieces = ["kind", "stage", "\"", "'", "\\", "\n", " = ", ".", "#", "[", "é", "\u{7f}"];
        (0..random.u8(..4)).map(|_| pieces[random.usize(..pieces.len())]).collect()
    }

    fn any_tree(random: &mut fastrand::Rng, depth: u8) -> Tree {
        (0..random.u8(..4)).map(|_| (any_text(random), any_value(random, depth))).collect()
    }

    #[test]
    fn whatever_a_form_holds_comes_back_from_its_text() {
        for seed in 0..500 {
            let plan = any_tree(&mut fastrand::Rng::with_seed(seed), 4);
            assert_eq!(read(&write(&plan)), Some(plan.clone()), "seed {seed}: {}", write(&plan));
        }
    }

    #[test]
    fn the_examples_mean_the_same_after_a_way_through_the_forms() {
        for text in
            [include_str!("../../../configs/plan.toml"), include_str!("../../../configs/plan-alerts.toml")]
        {
            let [before, after] = [text, &write(&read(text).unwrap())].map(|text| Spec::parse(text).unwrap());
            assert!(before.stages == after.stages && before.destinations == after.destinations);
        }
    }

    #[test]
    fn a_mistake_is_traced_to_its_key() {
        let second = |stage| json!({"name": "a", "stage": [{"kind": "sigma"}, stage]});
        for (plan, path, cause) in [
            (second(json!({"kind": "ksample", "rate": 7})), "stage.1.rate", "expected a share"),
            (second(json!({"kind": "reservoir", "window": 5})), "stage.1.size", "missing field"),
            (
                second(json!({"kind": "cluster", "clusters": 1, "window": 5, "by": "time"})),
                "stage.1.by",
                "`by` must",
            ),
            (
                second(json!({"kind": "query", "where": {"time": {"to": "x"}}})),
                "stage.1.where.time.to",
                "expected",
            ),
            (
                json!({"destination": [{"kind": "webhook", "url": "htp://a"}]}),
                "destination.0.url",
                "expected a URL",
            ),
            (
                json!({"delivery": {"shed": {"behind": "1h", "keep": 2}}}),
                "delivery.shed.keep",
                "`shed.keep` must",
            ),
            (json!({"delivery": {"start": "soon"}}), "delivery.start", "expected \"now\""),
            (
                second(json!({"kind": "query", "where": {"any": vec![json!({"value": {"is": "x"}}); 9]}})),
                "stage.1.where.any",
                "invalid",
            ),
            (json!({"name": "a b"}), "name", "a `name` is"),
            (json!({"seed": "x"}), "seed", "invalid type"),
        ] {
            let text = write(plan.as_object().unwrap());
            let mistake = Mistake::locate(&format!("{:#}", Spec::parse(&text).err().unwrap()), &text);
            assert!(mistake.path == path && mistake.cause.starts_with(cause), "{mistake:?}");
        }
    }
}
