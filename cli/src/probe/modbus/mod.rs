//! Modbus on one port or address. It sends only reads.

mod identify;
mod scan;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use wattmesh_agent::live::modbus::{Function, Ids, Line, Request, Route, built_in};
use wattmesh_analytics::wording::counted;
use wattmesh_protocol::Period;

use self::scan::Scan;
use super::{Found, Probe, quoted, value_line};

/// The profile that is drafted for slaves that fit no built-in one.
const OWN: &str = "own";

#[derive(Args)]
#[group(id = "modbus")]
#[command(next_help_heading = "Modbus")]
pub struct Options {
    /// The ids to try, such as 1-20,25 [default: from 1 until 16 in a row are silent]
    #[arg(long, value_name = "IDS")]
    slaves: Option<Ids>,
    /// Try this speed alone
    #[arg(long, value_parser = clap::value_parser!(u32).range(300..))]
    baud: Option<u32>,
    /// Show the register at this zero-based address as each type; may be repeated
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    register: Vec<u16>,
    /// How long a slave has to answer
    #[arg(long, value_name = "DURATION", default_value = "250ms")]
    timeout: Period,
    /// The longest to look for slaves, and then the longest to read them
    #[arg(long, value_name = "DURATION", default_value = "60s")]
    scan_for: Period,
}

fn address(text: &str) -> Result<u16, std::num::ParseIntError> {
    text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u16::from_str_radix(hex, 16))
}

pub async fn probe(probe: &Probe) -> Result<Found> {
    let options = &probe.modbus;
    let addresses = if options.register.is_empty() { &[0][..] } else { &options.register };
    let greeting = Request { function: Function::Input, address: addresses[0].min(u16::MAX - 1), count: 2 };
    eprintln!("Asking for Modbus slaves, for up to {}.", options.scan_for);
    let Scan { route, slaves, untried } = scan::scan(&probe.target, options, greeting).await?;

    let mut maps = Vec::new();
    for (name, profile) in built_in()? {
        maps.push((name, Rc::new(profile.map(None, None)?)));
    }
    // A three-phase meter fits a single-phase profile too.
    maps.sort_by_key(|(_, map)| Reverse(map.registers.len()));
    // A gateway's long replies take longer than its short ones did.
    let mut line =
        Line::new(route.clone(), Duration::from(options.timeout).max(Duration::from_secs(1)), None);
    let deadline = Instant::now() + Duration::from(options.scan_for);
    let (mut values, mut groups, mut drafted) =
        (Vec::new(), BTreeMap::<&str, Vec<u8>>::new(), BTreeMap::new());
    'slaves: for &id in &slaves {
        if Instant::now() >= deadline {
            values.push(format!(
                "There was no time to read slave {id} and those after it: lengthen --scan-for."
            ));
            break;
        }
        for (name, map) in maps.iter().filter(|_| options.register.is_empty()) {
            let Some(read) = identify::plausible_values(&mut line, id, map).await else { continue };
            let readings = map.registers.iter().zip(read);
            values.extend(
                readings.map(|(it, value)| value_line(&format!("{name}-{id}"), &it.channel, value, &it.unit)),
            );
            groups.entry(name).or_default().push(id);
            continue 'slaves;
        }
        if options.register.is_empty() {
            values.push(format!("Slave {id} fits no built-in profile. Name its registers with --register."));
        }
        groups.entry(OWN).or_default().push(id);
        for &address in addresses {
            for function in [Function::Holding, Function::Input] {
                match identify::meanings(&mut line, id, Request { function, address, count: 1 }).await {
                    Ok(lines) => {
                        values.extend(lines);
                        drafted.entry(address).or_insert(function);
                    }
                    Err(failure) => values.push(format!("slave {id} gives {failure}")),
                }
            }
        }
    }
    values.extend(untried.map(|id| format!("Ids from {id} on were not tried: name them with --slaves.")));

    let (how, link) = link(&route);
    let mut toml = format!("[[source]]\nkind = \"modbus\"\n{link}\nslaves = [\n");
    for (name, ids) in &groups {
        toml += &format!("  {{ id = {}, meter = \"{name}-{{id}}\", profile = \"{name}\" }},\n", ranges(ids));
    }
    toml += "]\n";
    if groups.contains_key(OWN) {
        toml += "\n# A draft: give each its name, `type`, `word_order`, `scale` and `unit`.\n";
        toml += &format!("[source.profiles.{OWN}.channels]\n");
        for address in addresses {
            let function = *drafted.get(address).unwrap_or(&Function::Holding) as u8;
            toml += &format!(
                "register_{address} = {{ function = {function}, address = {address}, type = \"u16\" }}\n"
            );
        }
    }
    let what = format!("{} {how}", counted(slaves.len() as u64, "Modbus slave"));
    Ok(Found { what, values, toml })
}

/// In words, and as settings.
fn link(route: &Route) -> (String, String) {
    match route {
        Route::Tcp(address) => ("over TCP".into(), format!("address = {}", quoted(address))),
        Route::RtuOverTcp(address) => {
            ("with RTU over TCP".into(), format!("address = {}\nframing = \"rtu\"", quoted(address)))
        }
        Route::Serial { port, baud, parity, stop_bits } => {
            let (port, parity) = (quoted(&port.to_string_lossy()), format!("{parity:?}"));
            let settings =
                format!("baud = {baud}\nparity = \"{}\"\nstop_bits = {stop_bits}", parity.to_lowercase());
            (format!("at {baud} 8{}{stop_bits}", &parity[..1]), format!("port = {port}\n{settings}"))
        }
    }
}

/// As a slave's `id` takes them.
fn ranges(ids: &[u8]) -> String {
    let run =
        |run: &[u8]| if let [first, .., last] = run { format!("{first}-{last}") } else { run[0].to_string() };
    let runs: Vec<_> = ids.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(run).collect();
    if let [id] = ids { id.to_string() } else { quoted(&runs.join(", ")) }
}
