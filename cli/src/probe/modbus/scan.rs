//! Finds how a bus is spoken to, and who is on it.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use wattmesh_agent::live::modbus::{Failure, Line, Parity, Request, Route};

use super::Options;
use crate::probe::Target;

/// The likeliest first.
const BAUDS: [u32; 7] = [9600, 2400, 19200, 38400, 4800, 115_200, 1200];
/// With no ids given, so many silent ones after a slave end the scan.
const LONGEST_GAP: usize = 16;
/// Reserved, so only a device that takes any id for its own answers to it.
const NOBODY: u8 = 250;

pub struct Scan {
    pub route: Route,
    pub slaves: Vec<u8>,
    /// The first id that was not tried, if there is one.
    pub untried: Option<u8>,
}

fn routes(target: &Target, options: &Options) -> Vec<Route> {
    match target {
        Target::Address(address) => vec![Route::Tcp(address.clone()), Route::RtuOverTcp(address.clone())],
        Target::Serial(port) => {
            let bauds = options.baud.as_ref().map_or(&BAUDS[..], std::slice::from_ref);
            let forms = [(Parity::None, 1), (Parity::Even, 1), (Parity::Odd, 1), (Parity::None, 2)];
            let route =
                |baud, (parity, stop_bits)| Route::Serial { port: port.clone(), baud, parity, stop_bits };
            forms.into_iter().flat_map(|form| bauds.iter().map(move |&baud| route(baud, form))).collect()
        }
        _ => Vec::new(),
    }
}

/// An exception shows a slave as well as a value does.
async fn answers(line: &mut Line, id: u8, request: Request) -> Result<bool> {
    match line.ask(id, request).await {
        Ok(_) | Err(Failure::Refused(..)) => Ok(true),
        Err(Failure::Silent(_) | Failure::Garbled(_)) => Ok(false),
        Err(failure @ Failure::Unreachable(_)) => bail!("{failure}"),
    }
}

pub async fn scan(target: &Target, options: &Options, request: Request) -> Result<Scan> {
    let deadline = Instant::now() + Duration::from(options.scan_for);
    let line = |route: &Route| Line::new(route.clone(), options.timeout.into(), None);
    // A device of its own on the network often wants 255.
    let own = matches!(target, Target::Address(_)).then_some(255);
    let usual = || [1].into_iter().chain(own).chain(2..=247).collect();
    let ids: Vec<u8> = options.slaves.clone().map_or_else(usual, |ids| ids.0);

    let (routes, mut first) = (routes(target, options), None);
    let mut guesses: Vec<_> =
        (0..ids.len()).flat_map(|at| (0..routes.len()).map(move |way| (at, way))).collect();
    // Time may run out, so a likely setting is tried with many ids before an unlikely one is with few.
    guesses.sort_by_key(|&(at, way)| (at + 1) * (way + 1));
    for (at, route) in guesses.into_iter().map(|(at, way)| (at, &routes[way])) {
        ensure!(
            Instant::now() < deadline,
            "no Modbus slave answered in {}: narrow the search with --slaves or --baud, or lengthen --scan-for",
            options.scan_for
        );
        if route.takes(ids[at]) && answers(&mut line(route), ids[at], request).await? {
            first = Some((at, route));
            break;
        }
    }
    let Some((first, route)) = first else {
        bail!("no Modbus slave answered: check the wiring and --slaves, or lengthen --timeout");
    };

    let (mut line, mut gap) = (line(route), 0);
    let mut scan = Scan { route: route.clone(), slaves: vec![ids[first]], untried: None };
    if options.slaves.is_none() && route.takes(NOBODY) && answers(&mut line, NOBODY, request).await? {
        return Ok(scan);
    }
    for &id in ids[first + 1..].iter().filter(|&&id| route.takes(id)) {
        if Instant::now() >= deadline || (options.slaves.is_none() && gap == LONGEST_GAP) {
            scan.untried = Some(id);
            break;
        }
        let is_there = answers(&mut line, id, request).await?;
        scan.slaves.extend(is_there.then_some(id));
        gap = if is_there { 0 } else { gap + 1 };
    }
    scan.slaves.sort_unstable();
    Ok(scan)
}
