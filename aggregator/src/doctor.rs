//! What `doctor` looks at on an aggregator's machine. `wattmesh doctor` also asks it for its status.

use wattmesh_node::daemon::Daemon;
use wattmesh_node::doctor::Checkup;
use wattmesh_node::identity::Role;

use crate::{Aggregator, Config};

pub async fn examine(config: &Config, checkup: &mut Checkup) {
    checkup.running(Aggregator::NAME, Some(config.listen)).await;
    checkup.clock(None);
    checkup.disk(&config.state_dir);
    if let Ok(identity) = config.identity.load(Role::Aggregator) {
        checkup.certificate(&identity, "Make another with `wattmesh enrol NAME --role aggregator`.");
    }
    if config.enrolment.is_none() {
        let advice = "Add it, with the issuer.pem and issuer.key that came with this node's certificate.";
        checkup.warning("enrolment", "with no [enrolment], it renews no agent's certificate", advice);
    }
    checkup.broker(config.mqtt.as_ref()).await;
}
