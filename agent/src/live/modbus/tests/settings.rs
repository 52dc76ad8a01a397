//! What a bus's settings mean, and which are refused.

use wattmesh_protocol::Catalog;

use crate::live::modbus::Modbus;

fn meters(settings: &str) -> Result<Vec<(u8, String)>, String> {
    let settings: Modbus = toml::from_str(settings).map_err(|error| error.to_string())?;
    let bus = settings.bus(&mut Catalog::default()).map_err(|error| format!("{error:#}"))?;
    Ok(bus.members.into_iter().map(|member| (member.slave.id, member.meter)).collect())
}

#[test]
fn slaves_are_listed_by_range_and_named_by_pattern() {
    let settings = "address = 'gateway:502'\nprofile = 'sdm120'\nmeter = 'flat-{id}'
        slaves = [{ id = '1-2, 7' }, { id = 255, meter = 'main', profile = 'sdm630' }]";
    let expected = [(1, "flat-1"), (2, "flat-2"), (7, "flat-7"), (255, "main")];
    assert_eq!(meters(settings), Ok(expected.map(|(id, meter)| (id, meter.into())).into()));
}

#[test]
fn a_sentinel_may_fill_64_bits() {
    let settings = "port = '/dev/x'\nslaves = [{ id = 1, meter = 'a', profile = 'own' }]
        profiles.own.channels.x = { function = 3, address = 0, type = 'u64', missing = [0xFFFF_FFFF_FFFF_FFFF] }";
    assert_eq!(meters(settings).map(|meters| meters.len()), Ok(1));
}

#[test]
fn mistakes_name_their_cause() {
    let bus = |keys: &str| format!("{keys}\nslaves = [{{ id = 1, meter = 'a', profile = 'sdm120' }}]");
    let slaves = |slaves: &str| format!("port = '/dev/x'\nprofile = 'sdm120'\nslaves = [{slaves}]");
    let channel = |keys: &str| bus(&format!("port = '/dev/x'\nprofiles.sdm120.channels.x = {{ {keys} }}"));
    for (settings, cause) in [
        (bus(""), "set either `port`"),
        (bus("address = 'a:502'\nbaud = 9600"), "set in the gateway"),
        (bus("port = '/dev/x'\nbaud = 0"), "at least 300"),
        (bus("port = '/dev/x'\nbaud = 2400\ninterval = '1s'"), "over half of the `interval`"),
        (bus("port = '/dev/x'\nprofile_file = '/absent.toml'"), "cannot read /absent.toml"),
        (slaves(""), "`slaves` is empty"),
        (slaves("{ id = 1 }"), "slave 1 needs a `meter`"),
        (slaves("{ id = 0, meter = 'a' }"), "1 to 247"),
        (slaves("{ id = 300, meter = 'a' }"), "from 0 to 255"),
        (slaves("{ id = '9-3', meter = 'a' }"), "from 0 to 255"),
        (slaves("{ id = '1-2', meter = 'a' }"), "slaves 1 and 2 are both named \"a\""),
        (slaves("{ id = 1, meter = 'a' }, { id = 1, meter = 'b' }"), "slave 1 is listed twice"),
        (slaves("{ id = 1, meter = 'a', profile = 'sdm72' }"), "no profile \"sdm72\" among sdm120, sdm630"),
        (channel("address = 0, type = 'u16', function = 6"), "3 for holding registers"),
        (channel("address = 0, function = 3"), "profile \"sdm120\": channel \"x\": it needs a `type`"),
        (channel("address = 65535, type = 'u32', function = 3"), "past the last register"),
        (channel("address = 0, type = 'u16', function = 3, scale = 0"), "other than 0"),
        (channel("address = 0, type = 'u16', function = 3, missing = [0xFFFFFFFF]"), "of 16 bits"),
    ] {
        let error = meters(&settings).unwrap_err();
        assert!(error.contains(cause), "{settings}: {error}");
    }
}
