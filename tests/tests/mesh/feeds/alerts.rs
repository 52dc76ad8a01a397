//! Which alerts a destination hears, shown on a webhook.

use wattmesh_tests::Endpoint;

use super::*;

/// The meter, kind and state of each.
fn heard(hook: &Endpoint) -> Vec<String> {
    let alerts = hook.accepted().into_iter().map(|body| body.parse::<Value>().unwrap());
    alerts.map(|alert| ["meter", "kind", "state"].map(|key| alert[key].as_str().unwrap()).join(" ")).collect()
}

#[test]
fn a_webhook_hears_the_meshs_alerts_for_its_source_after_an_outage() {
    let mut answers = [503, 302].into_iter();
    let hook = Endpoint::answering(move |_| answers.next().unwrap_or(200));
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(4);
    mesh.start();
    mesh.run(&["alerts", "silence", "--meter", "flat-1", "--for", "1h"]);
    meters.write_spikes(1);
    mesh.assert_stores(&meters.written);
    let destination = server("webhook", &format!("{}/s3cret", hook.url()), "auth.token = 's3cret'");
    create(&mesh, "all", &[&destination]);
    meters.write_spikes(2);
    meters.begin_spike();
    let expected = ["flat-2 spike firing", "flat-2 spike resolved", "flat-3 spike firing"].map(String::from);
    until_equal("the alerts", expected.to_vec(), || heard(&hook));
    assert!(
        hook.calls().iter().all(|call| call.target == "/s3cret" && call.authorization == "Bearer s3cret")
    );
    let shown = mesh.run(&["plan", "show", "all"]) + &mesh.run(&["plan", "list", "--format", "json"]);
    assert!(shown.contains("redirects are not followed"), "{shown}");
    assert!(!(shown + &mesh.aggregator.process().log()).contains("s3cret"));

    // A newcomer is told of what already fires.
    let (newcomer, past) = (Endpoint::answering(|_| 200), Endpoint::answering(|_| 200));
    create(&mesh, "new", &[&server("webhook", &newcomer.url(), "")]);
    create(&mesh, "past", &[FROM_THE_BEGINNING, "source.meter = '*-0'", &server("webhook", &past.url(), "")]);
    until_equal("what fires", expected[2..].to_vec(), || heard(&newcomer));
    caught_up(&mesh, meters.written.len(), "past", 0);
    assert_eq!(heard(&past), ["flat-0 spike firing", "flat-0 spike resolved"]);
}

#[test]
fn a_plan_with_a_limit_sends_its_own_alerts_and_resolves_them_when_it_loses_the_limit() {
    let (hook, strict) = (Endpoint::answering(|_| 200), Endpoint::answering(|_| 200));
    let hooks =
        [server("webhook", &hook.url(), ""), server("webhook", &strict.url(), "min_severity = 'critical'")];
    let mut mesh = Mesh::init();
    let mut meters = mesh.meters(1);
    meters.write_spikes(1);
    mesh.start();
    let limit = "stage = [{ kind = 'limit', max = 0.5, severity = 'warning' }]";
    create(&mesh, "fuse", &[FROM_THE_BEGINNING, limit, &hooks.join("\n")]);
    caught_up(&mesh, meters.written.len(), "fuse", 0);
    assert_eq!(heard(&hook), ["flat-0 limit firing"]);
    assert!(mesh.alerts("limit", &[]).is_empty());

    edit(&mesh, "fuse", &[&hooks.join("\n")]);
    until_equal("its end", Some("flat-0 limit resolved".into()), || heard(&hook).pop());
    caught_up(&mesh, meters.written.len(), "fuse", 1);
    assert_eq!((heard(&hook).len(), heard(&strict).len()), (2, 0));
}
