//! The OpenAPI description, made from the types that the handlers take and give.

use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, State};
use axum::http::HeaderMap;
use axum::{Extension, Json};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::access::gate::Access;
use super::routes::BASE;
use super::{ApiError, Caller, Operation};

pub struct Entry {
    pub operation: Operation,
    pub media: &'static [&'static str],
    pub describe: fn(&mut Sheet),
    pub streamed: Option<fn(&mut SchemaGenerator) -> Schema>,
}

/// One operation's description, while it is filled in.
pub struct Sheet {
    /// A field with a default may be left out of a request, but is in every answer.
    requests: SchemaGenerator,
    answers: SchemaGenerator,
    path: &'static str,
    parameters: Vec<Value>,
    body: Option<Value>,
    content: Value,
}

/// An extractor.
pub trait Input {
    fn describe(_: &mut Sheet) {}
}

pub trait Output {
    fn describe(sheet: &mut Sheet);
}

/// A handler with the arguments `A`.
pub trait Signature<A> {
    type Answer;

    fn describe(sheet: &mut Sheet);
}

macro_rules! signatures {
    ($(($($input:ident),+))*) => {$(
        impl<F: FnOnce($($input),+) -> R, R: Future, $($input: Input),+> Signature<($($input,)+)> for F {
            type Answer = R::Output;

            fn describe(sheet: &mut Sheet) {
                $($input::describe(sheet);)+
            }
        }
    )*};
}

signatures! { (A) (A, B) (A, B, C) (A, B, C, D) (A, B, C, D, E) (A, B, C, D, E, G) }

impl<T> Input for State<T> {}
impl<T> Input for Extension<T> {}
impl Input for Caller {}
impl Input for HeaderMap {}

impl<T: JsonSchema> Input for Path<T> {
    fn describe(sheet: &mut Sheet) {
        let all = sheet.requests.subschema_for::<T>().to_value();
        let names = sheet.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        for (number, name) in names.enumerate() {
            let schema = all["prefixItems"].get(number).or(all["properties"].get(name)).unwrap_or(&all);
            sheet.parameters.push(json!({"name": name, "in": "path", "required": true, "schema": schema}));
        }
    }
}

impl<T: JsonSchema> Input for Query<T> {
    fn describe(sheet: &mut Sheet) {
        let all = sheet.requests.subschema_for::<T>().to_value();
        for (name, schema) in all["properties"].as_object().into_iter().flatten() {
            let is_required = all["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            let schema = without_null(schema.clone());
            sheet
                .parameters
                .push(json!({"name": name, "in": "query", "required": is_required, "schema": schema}));
        }
    }
}

/// A query leaves out what JSON would give as null.
fn without_null(mut schema: Value) -> Value {
    let Some(keywords) = schema.as_object_mut() else { return schema };
    keywords.retain(|_, value| !value.is_null());
    for choices in keywords.values_mut().filter_map(Value::as_array_mut) {
        choices.retain(|choice| !(choice.is_null() || choice == "null" || choice["type"] == "null"));
    }
    schema
}

impl<T: JsonSchema> Input for Json<T> {
    fn describe(sheet: &mut Sheet) {
        let schema = sheet.requests.subschema_for::<T>();
        sheet.body = Some(json!({"required": true, "content": {"application/json": {"schema": schema}}}));
    }
}

impl<T: JsonSchema> Input for Option<Json<T>> {
    fn describe(sheet: &mut Sheet) {
        <Json<T> as Input>::describe(sheet);
        sheet.body.iter_mut().for_each(|body| body["required"] = false.into());
    }
}

impl Input for Bytes {
    fn describe(sheet: &mut Sheet) {
        let schema = json!({"type": "string", "format": "binary"});
        sheet.body = Some(json!({"content": {"application/octet-stream": {"schema": schema}}}));
    }
}

impl Input for Body {
    fn describe(sheet: &mut Sheet) {
        Bytes::describe(sheet);
    }
}

impl<T: JsonSchema> Output for Json<T> {
    fn describe(sheet: &mut Sheet) {
        sheet.content["application/json"] = json!({"schema": sheet.answers.subschema_for::<T>()});
    }
}

impl<T: Output, E> Output for Result<T, E> {
    fn describe(sheet: &mut Sheet) {
        T::describe(sheet);
    }
}

impl Sheet {
    fn fill(&mut self, Entry { operation, media, describe, streamed }: &Entry) -> Value {
        let Operation { method, path, summary, access, limit } = operation;
        self.path = path;
        describe(self);
        for media in media.iter().filter_map(|media| media.split(';').next()) {
            let schema = streamed.filter(|_| media.contains("json")).map(|schema| schema(&mut self.answers));
            // OpenAPI 3.1 has no word for a sequence. 3.2 calls it `itemSchema`.
            let key = if media.ends_with("jsonl") { "x-itemSchema" } else { "schema" };
            self.content[media] = schema.map_or(json!({}), |schema| json!({key: schema}));
        }
        let security = match access {
            Access::Anyone => json!([]),
            Access::Viewers => json!([{"token": ["viewer"]}, {"token": ["admin"]}]),
            Access::Admins => json!([{"token": ["admin"]}]),
        };
        let words: Vec<_> =
            path.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let error = json!({"$ref": "#/components/responses/Error"});
        let mut described = json!({
            "operationId": format!("{}_{}", method.as_str().to_lowercase(), words.join("_")),
            "tags": [words[0]],
            "summary": summary,
            "security": security,
            "parameters": std::mem::take(&mut self.parameters),
            "responses": {"200": {"description": "Done", "content": self.content.take()}, "4XX": error, "5XX": error},
        });
        if let Some(mut body) = self.body.take() {
            body["description"] = format!("At most {limit} bytes.").into();
            described["requestBody"] = body;
        }
        described
    }
}

pub fn describe(entries: &[Entry]) -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let mut sheet = Sheet {
        requests: settings.clone().with(|it| it.inline_subschemas = true).into_generator(),
        answers: settings.for_serialize().into_generator(),
        path: "",
        parameters: Vec::new(),
        body: None,
        content: Value::Null,
    };
    let mut paths = json!({});
    for entry in entries {
        let Operation { method, path, .. } = &entry.operation;
        paths[format!("{BASE}{path}")][method.as_str().to_lowercase()] = sheet.fill(entry);
    }
    let error = json!({"application/json": {"schema": sheet.answers.subschema_for::<ApiError>()}});
    let mut schemas = sheet.answers.take_definitions(true);
    schemas.extend(sheet.requests.take_definitions(true));
    json!({
        "openapi": "3.1.0",
        "info": {"title": "wattmesh", "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "components": {
            "schemas": schemas,
            "responses": {"Error": {"description": "Refused or failed, with the cause", "content": error}},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    })
}
