//! The one description that all forms for plans are made from. Its tests hold it to what the parser takes.
//!
//! A field has a `key` and a `type`. A new stage gets its `start`, and an empty field shows its `default` or
//! its `hint`. `of` names the `tables` whose fields a kind or a nested table has.

use std::sync::LazyLock;

use serde_json::Value;

pub static FORMS: LazyLock<Value> =
    LazyLock::new(|| include_str!("forms.json").parse().expect("forms.json is JSON"));

pub fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::json;
    use wattmesh_protocol::Flags;

    use super::*;
    use crate::plans::Spec;
    use crate::plans::draft::write;

    fn parse(plan: &Value) -> Result<Spec, String> {
        Spec::parse(&write(plan.as_object().unwrap())).map_err(|error| format!("{error:#}"))
    }

    fn names<'a>(values: impl Iterator<Item = &'a Value>) -> BTreeSet<String> {
        values.filter_map(Value::as_str).map(String::from).collect()
    }

    /// What the parser would have taken in place of the word `nonsense`.
    fn expected(plan: &Value) -> BTreeSet<String> {
        let error = parse(plan).err().unwrap_or_else(|| panic!("{plan} was taken"));
        let (_, list) = error.split_once(", expected").unwrap_or_else(|| panic!("{error}"));
        list.split('`').skip(1).step_by(2).map(String::from).collect()
    }

    fn fields(owner: &Value) -> Vec<&Value> {
        let shared = items(&owner["of"]).flat_map(|name| items(&FORMS["tables"][name.as_str().unwrap()]));
        items(&owner["fields"]).chain(shared).collect()
    }

    /// `place` makes a plan that has the table at its place.
    fn check(owner: &Value, place: &dyn Fn(Value) -> Value) {
        let fields = fields(owner);
        let keys = names(fields.iter().map(|field| &field["key"]));
        assert_eq!(keys, expected(&place(json!({"nonsense": 1}))), "{owner}");
        for field in fields {
            let with = |value: Value| place(json!({field["key"].as_str().unwrap(): value}));
            match field["type"].as_str().unwrap() {
                "table" => check(field, &with),
                "choice" => {
                    let (offered, taken) =
                        (names(items(&field["choices"])), expected(&with("nonsense".into())));
                    // These two have several spellings of each choice.
                    let has_aliases = field["key"] == "date_order" || field["key"] == "decimal";
                    assert!(
                        offered == taken || (has_aliases && offered.is_subset(&taken)),
                        "{field}: {taken:?}"
                    );
                }
                _ => {}
            }
        }
    }

    #[test]
    fn the_forms_have_every_kind_key_and_choice_that_a_plan_may() {
        check(&json!({"of": ["plan"]}), &|plan| plan);
        for list in ["stage", "destination"] {
            let kinds = names(items(&FORMS[list]).map(|form| &form["kind"]));
            assert_eq!(kinds, expected(&json!({list: [{"kind": "nonsense"}]})));
            for form in items(&FORMS[list]) {
                check(form, &|mut table| {
                    table["kind"] = form["kind"].clone();
                    json!({list: [table]})
                });
            }
        }
    }

    #[test]
    fn the_forms_have_every_condition_and_flag() {
        let query = |condition| expected(&json!({"stage": [{"kind": "query", "where": condition}]}));
        let conditions = FORMS["conditions"].as_object().unwrap();
        let known = conditions.keys().cloned().chain(["all", "any", "not"].map(String::from));
        assert_eq!(query(json!({"nonsense": 1})), known.collect());
        for (field, tests) in conditions {
            let test =
                if field == "labels" { json!({"any": {"nonsense": 1}}) } else { json!({"nonsense": 1}) };
            assert_eq!(query(json!({field: test})), names(items(tests)));
        }
        assert_eq!(names(items(&FORMS["flags"])), Flags::all().iter().map(|flag| flag.to_string()).collect());
    }

    #[test]
    fn each_kind_starts_valid_and_shows_its_true_defaults() {
        for (list, form) in ["stage", "destination"]
            .map(|list| items(&FORMS[list]).map(move |form| (list, form)))
            .into_iter()
            .flatten()
        {
            let filled = |with: &[&str]| {
                let mut table = json!({"kind": form["kind"]});
                for field in fields(form) {
                    for value in with.iter().filter_map(|which| field.get(which)) {
                        table[field["key"].as_str().unwrap()] = value.clone();
                    }
                }
                parse(&json!({list: [table]})).unwrap()
            };
            let (bare, full) = (filled(&["start"]), filled(&["start", "default"]));
            assert!(bare.stages == full.stages && bare.destinations == full.destinations, "{form}");
        }
    }
}
