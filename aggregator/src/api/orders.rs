//! The calls that change something: acknowledgements, silences and retirements.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use wattmesh_node::clock;
use wattmesh_protocol::json::AlertJson;
use wattmesh_protocol::{Acknowledgement, timestamp};

use super::{Ack, Backend, Failure, NewSilence, Retirement};
use crate::control::Order;
use crate::silence::Silence;
use crate::store::Store;
use crate::writer::Request;

const MAX_TEXT: usize = 1000;
/// Each revision of each alert is compared with all of them.
const MAX_SILENCES: usize = 1000;

pub(super) type Answer<T> = Result<Json<T>, Failure>;

impl Backend {
    /// `act` gives `None` to refuse, and the client then gets `refusal`.
    async fn request<T: Send + 'static>(
        &self,
        act: impl FnOnce(&mut Store) -> Result<Option<T>> + Send + 'static,
        (status, refusal): (StatusCode, &'static str),
    ) -> Answer<T> {
        self.writer.send(Request(act)).await?.map(Json).ok_or_else(|| Failure(status, anyhow!(refusal)))
    }
}

pub(super) fn check_text(text: &str) -> Result<(), Failure> {
    if text.is_empty() || text.len() > MAX_TEXT || text.contains(char::is_control) {
        let cause = anyhow!("a name, a pattern or a comment is one line of 1 to {MAX_TEXT} bytes");
        return Err(Failure(StatusCode::BAD_REQUEST, cause));
    }
    Ok(())
}

pub async fn acknowledge(
    State(backend): State<Arc<Backend>>,
    Path(id): Path<String>,
    Json(Ack { by }): Json<Ack>,
) -> Answer<AlertJson> {
    let id = id.parse().map_err(|cause: &'static str| Failure(StatusCode::BAD_REQUEST, anyhow!(cause)))?;
    check_text(&by)?;
    let act = move |store: &mut Store| {
        if store.state.desk.find(id).is_some() {
            store.order(Order::Acknowledge(id, Acknowledgement { by: by.into(), at: clock::wall() }))?;
        }
        Ok(store.state.desk.find(id).cloned().map(AlertJson::from))
    };
    backend.request(act, (StatusCode::NOT_FOUND, "no alert with that id is firing")).await
}

pub async fn silences(State(backend): State<Arc<Backend>>) -> Answer<Vec<Silence>> {
    let list = |store: &mut Store| Ok(store.state.desk.silences().cloned().collect());
    Ok(Json(backend.writer.send(Request(list)).await?))
}

pub async fn silence(State(backend): State<Arc<Backend>>, Json(new): Json<NewSilence>) -> Answer<Silence> {
    let NewSilence { meter, channel, kind, length, by, comment } = new;
    [&meter, &channel, &comment].into_iter().flatten().chain([&by]).try_for_each(|text| check_text(text))?;
    let act = move |store: &mut Store| {
        if store.state.desk.silences().count() >= MAX_SILENCES {
            return Ok(None);
        }
        let (id, now) = (store.state.desk.next_silence(), clock::wall());
        let (start, end) = (timestamp(now), timestamp(now + length.0));
        let silence = Silence { id, meter, channel, kind, by, comment, start, end };
        store.order(Order::Silence(silence.clone())).map(|()| Some(silence))
    };
    backend.request(act, (StatusCode::CONFLICT, "there are too many silences; end some")).await
}

pub async fn end_silence(State(backend): State<Arc<Backend>>, Path(id): Path<u64>) -> Answer<Silence> {
    let act = move |store: &mut Store| {
        let silence = store.state.desk.silences().find(|silence| silence.id == id).cloned();
        silence.map(|silence| store.order(Order::EndSilence(id)).map(|()| silence)).transpose()
    };
    backend.request(act, (StatusCode::NOT_FOUND, "no silence has that id")).await
}

pub async fn retire(State(backend): State<Arc<Backend>>, Json(gone): Json<Retirement>) -> Answer<Retirement> {
    let act = move |store: &mut Store| {
        let order = match gone.clone() {
            Retirement::Agent(agent) => (store.state.roster.links.contains_key(&agent))
                .then(|| Order::RetireAgent { agent, now: clock::wall() }),
            Retirement::Meter(meter) => {
                store.names.owner(&meter).cloned().map(|agent| Order::RetireMeter { agent, meter })
            }
        };
        order.map(|order| store.order(order).map(|()| gone)).transpose()
    };
    backend.request(act, (StatusCode::NOT_FOUND, "nothing of that name is known")).await
}
