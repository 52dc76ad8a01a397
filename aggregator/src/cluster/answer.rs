//! Every call that one node may make of another.

use std::sync::Arc;

use anyhow::{Result, bail};
use axum::body::Body;
use wattmesh_protocol::to_bytes;

use super::tenure::Tell;
use crate::api::access::sessions::LogOut;
use crate::api::access::tokens::{Grant, ReadBook, Revoke};
use crate::api::{NewSilence, Retirement};
use crate::fleet::{ChangeFleet, ReadFleet};
use crate::grids::drawing::DrawGrid;
use crate::grids::{Consult, StartTallies};
use crate::history::calls::{ReadHistory, ShowSeam, Trim};
use crate::hub::alerts::{self, ALERTS};
use crate::hub::calls::{Brief, Introduce, Prepare, ReadItems, ReadPages, Settle, ShowPlans};
use crate::hub::errands::{Acknowledge, ChangePlan, Deliver, Describe, EndReplay, EndSilence, HearGateways};
use crate::hub::readings::{self, READINGS};
use crate::hub::{Call, Hub, views};
use crate::partition::Partition;
use crate::partition::alert_index::AlertSearch;
use crate::plans::{AskSite, ShowNeeds, ShowSamples};

pub async fn answer(hub: &Arc<Hub>, partition: Arc<Partition>, name: &str, request: &[u8]) -> Result<Body> {
    macro_rules! dispatch {
        ($($call:ty),*) => {
            match name {
                $(<$call as Call>::NAME => {
                    let reply = Box::pin(postcard::from_bytes::<$call>(request)?.serve(hub, &partition)).await?;
                    Ok(to_bytes(&reply).into())
                })*
                ALERTS => alerts::answer(postcard::from_bytes(request)?, partition).await,
                READINGS => Ok(readings::frames(readings::scan(&partition, postcard::from_bytes(request)?).await?)),
                _ => bail!("{} is of a release that has no call named {name}", hub.name),
            }
        };
    }
    dispatch! {
        ReadFleet, ChangeFleet, ReadBook, Grant, Revoke, LogOut,
        Consult, StartTallies,
        views::Glance, views::ShowLoad, views::ListMeters, views::FindMeter, views::ListAgents,
        views::ListSilences, views::ShowJudge, views::FindAlert, views::ShowFiring, AlertSearch,
        DrawGrid,
        Deliver, Tell, HearGateways, Settle, Prepare, Describe, Introduce, Acknowledge, NewSilence,
        EndSilence, Retirement, EndReplay, ChangePlan, Brief, ShowPlans, ReadItems, ReadPages, AskSite, ShowSamples,
        ShowNeeds, ShowSeam, ReadHistory, Trim
    }
}
