//! A device whose clock is wrong.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::path::PathBuf;

use jiff::Timestamp;
use rustix::fs::{CWD, Mode, mkfifoat};
use wattmesh_tests::{Broker, Mesh, Node, Reading, fake_time, p1_telegram, readings, until, until_equal};

const HOUR: i64 = 3600;
const YEAR: i64 = 365 * 24 * HOUR;

fn now() -> i64 {
    Timestamp::now().as_second()
}

/// The error of a clock that shows the first day of 1970.
fn epoch() -> i64 {
    HOUR - now()
}

/// A node's wall clock, by libfaketime.
struct Clock(PathBuf);

impl Clock {
    /// `None` if the test must be skipped.
    fn of(mesh: &mut Mesh, error: i64) -> Option<Clock> {
        Clock::of_node(&mut mesh.agent, error)
    }

    fn of_node(node: &mut Node, error: i64) -> Option<Clock> {
        let clock = Clock(node.config.with_extension("clock"));
        node.environment = fake_time()?;
        node.environment.extend([
            ("FAKETIME_TIMESTAMP_FILE", clock.0.display().to_string()),
            ("FAKETIME_NO_CACHE", "1".into()),
        ]);
        clock.set(error);
        Some(clock)
    }

    /// Puts it so many seconds ahead.
    fn set(&self, error: i64) {
        fs::write(self.0.with_extension("new"), format!("{error:+}\n")).unwrap();
        fs::rename(self.0.with_extension("new"), &self.0).unwrap();
    }
}

/// A meter with no clock, on a pipe.
struct Plug(File);

impl Plug {
    fn start(mesh: &mut Mesh) -> Plug {
        let _ = mkfifoat(CWD, mesh.path("plug"), Mode::RWXU);
        mesh.agent
            .configure("source = [{ kind = 'pipe', path = 'plug' }, { kind = 'file', path = 'meters.csv' }]");
        mesh.agent.start();
        Plug(File::options().write(true).open(mesh.path("plug")).unwrap())
    }

    /// Returns once the reading is in the spool.
    fn draw(&mut self, mesh: &Mesh, kw: f64) {
        let before = mesh.agent.metric("readings_read_total");
        self.0.write_all(format!("/KMP5 ABC\r\n\r\n1-0:1.7.0({kw:07.2}*kW)\r\n!\r\n").as_bytes()).unwrap();
        until("the reading", || mesh.agent.metric("readings_read_total") > before);
    }
}

fn stored(mesh: &Mesh, meter: &str) -> Vec<Reading> {
    readings(&mesh.run(&["query", "--flags", "--meter", meter]))
}

/// Expects the plug to have drawn 1 kW, 2 kW and so on since `start`, with these flags.
#[track_caller]
fn assert_timely(mesh: &Mesh, start: i64, flags: &[&str]) {
    until_equal("the readings", flags.len(), || stored(mesh, "plug").len());
    let mut found = stored(mesh, "plug");
    found.sort_by_key(|reading| reading.bits);
    // The aggregator's time is one trip old, which on a busy machine may be seconds.
    let is_timely = |reading: &Reading| {
        (start - 15..=now() + 1).contains(&reading.time.parse::<Timestamp>().unwrap().as_second())
    };
    assert!(found.iter().all(is_timely) && found.iter().map(|it| &it.flags).eq(flags), "{found:#?}");
}

#[test]
fn readings_from_before_the_first_session_get_their_true_times_whatever_the_clock_showed() {
    for error in [epoch(), -3 * HOUR, 3 * HOUR, YEAR, 70 * YEAR, 0] {
        let (mut mesh, start) = (Mesh::init(), now());
        let Some(_clock) = Clock::of(&mut mesh, error) else { return };
        let meters = mesh.meters(1);
        mesh.aggregator.configure("stage = [{ kind = 'silence', meter = 'plug', after = '10m' }]");
        mesh.aggregator.start();
        let mut plug = Plug::start(&mut mesh);
        until_equal("the file", meters.written.len(), || mesh.agent.metric("readings_read_total"));
        plug.draw(&mesh, 1.0);
        // Even a restart of the agent in between does no harm.
        mesh.agent.kill();
        drop(plug);
        let mut plug = Plug::start(&mut mesh);
        plug.draw(&mesh, 2.0);
        mesh.gateway.start();
        mesh.agent.process().wait_for_log("delivering");
        (3..6).for_each(|kw| plug.draw(&mesh, kw.into()));

        let early = if error == 0 { "" } else { "restamped" };
        assert_timely(&mesh, start, &[early, early, "", "", ""]);
        assert_eq!(stored(&mesh, "flat-0"), meters.written);
        assert_eq!(mesh.alerts("silent", &[]), [""; 0]);
    }
}

#[test]
fn a_clock_that_jumps_moves_no_reading_and_is_one_alert_until_it_is_right() {
    const WRONG: &str = "wattmesh/alerts/agent/clock/wrong_clock";
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh, start) = (broker.subscribe(), Mesh::publishing_to(&broker), now());
    let Some(clock) = Clock::of(&mut mesh, 0) else { return };
    mesh.aggregator.start();
    mesh.gateway.start();
    let mut plug = Plug::start(&mut mesh);
    mesh.agent.process().wait_for_log("delivering");
    for (error, kw) in [0, YEAR, epoch(), 70 * YEAR, -3 * HOUR].into_iter().zip(1..) {
        clock.set(error);
        plug.draw(&mesh, kw.into());
    }
    let alert = subscriber.wait_for(WRONG).json();
    assert!(alert["message"].to_string().contains("the clock of agent agent"), "{alert}");
    clock.set(0);
    subscriber.assert_episode(WRONG);
    plug.draw(&mesh, 6.0);
    assert_timely(&mesh, start, &[""; 6]);
}

#[test]
fn an_agent_follows_its_aggregator_back_from_a_wrong_time_and_a_gateways_time_counts_for_nothing() {
    let mut mesh = Mesh::init();
    let Some(clock) = Clock::of_node(&mut mesh.aggregator, -HOUR) else { return };
    Clock::of_node(&mut mesh.gateway, 70 * YEAR);
    mesh.aggregator.start();
    mesh.gateway.start();
    let mut plug = Plug::start(&mut mesh);
    until("it to be misled", || mesh.agent.metric("clock_error_seconds") > 3000);
    clock.set(0);
    until("it to be put right", || mesh.agent.metric("clock_error_seconds") < 60);
    let start = now();
    plug.draw(&mesh, 1.0);
    assert_timely(&mesh, start, &[""]);
}

#[test]
fn a_meters_right_time_is_kept_on_a_device_that_has_no_other() {
    let (mut mesh, reader) = (Mesh::init(), TcpListener::bind("127.0.0.1:0").unwrap());
    let Some(clock) = Clock::of(&mut mesh, 0) else { return };
    let address = reader.local_addr().unwrap();
    mesh.agent.configure(&format!("source = [{{ kind = 'p1', meter = 'flat', address = '{address}' }}]"));
    // A first start in 1970 two hours ago, then one at the time of that shutdown, and others.
    let (first, mut times) = (now() - 2 * HOUR, Vec::new());
    let starts = [
        (epoch(), first),
        (-2 * HOUR, now()),
        (YEAR, now() + 1),
        (-HOUR / 2, now() + 2),
        (epoch(), now() + 3),
    ];
    for (error, time) in starts {
        clock.set(error);
        mesh.agent.start();
        let (mut line, time) = (reader.accept().unwrap().0, Timestamp::from_second(time).unwrap());
        line.write_all(&p1_telegram(time, 1.0, "")).unwrap();
        times.push((time.to_string(), String::new()));
        until_equal("the reading", 1, || mesh.agent.metric("readings_read_total"));
        mesh.agent.kill();
    }
    clock.set(0);
    mesh.start();
    until_equal("the readings", times, || {
        stored(&mesh, "flat").into_iter().map(|it| (it.time, it.flags)).collect()
    });
}

#[test]
fn an_agent_alone_sees_no_silence_in_a_jump_and_goes_on_detecting_after_the_way_back() {
    const LIMIT: &str = "wattmesh/alerts/plug/power/limit";
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    let Some(clock) = Clock::of(&mut mesh, epoch()) else { return };
    mesh.cut_agent_loose();
    mesh.agent.configure(
        "stage = [{ kind = 'silence', after = '10m' }, { kind = 'limit', max = 50 }]
        home_assistant.interval = '1ms'",
    );
    let mut plug = Plug::start(&mut mesh);
    for error in [epoch(), 0, 10 * HOUR, 0] {
        clock.set(error);
        (1..4).for_each(|kw| plug.draw(&mesh, kw.into()));
    }
    let start = now();
    plug.draw(&mesh, 99.0);
    let raised: Timestamp = subscriber.wait_for(LIMIT).json()["start"].as_str().unwrap().parse().unwrap();
    assert!((start..=now()).contains(&raised.as_second()), "{raised}");
    assert_eq!(subscriber.alerts("silent"), [""; 0]);
    until("Home Assistant's power", || {
        subscriber.heard_on("wattmesh/meters/home/plug/state").iter().any(|it| it.json()["power"] == 99_000.0)
    });
}

#[test]
fn an_agent_alone_that_starts_in_1970_says_that_its_times_are_a_guess() {
    const WRONG: &str = "wattmesh/alerts/home/clock/wrong_clock";
    let Some(broker) = Broker::running() else { return };
    let (subscriber, mut mesh) = (broker.subscribe(), Mesh::publishing_to(&broker));
    let Some(_clock) = Clock::of(&mut mesh, epoch()) else { return };
    mesh.cut_agent_loose();
    mesh.agent.start();
    let message = subscriber.wait_for(WRONG).json()["message"].to_string();
    assert!(message.contains("shows 1970-01-01T") && message.contains("a guess"), "{message}");
}
