//! What must hold for any Modbus profile and any reply. The agent's own tests call this too.

use wattmesh_agent::live::modbus::Profiles;

/// The input is a profile file, a zero byte, and the bytes of a reply. Returns how many values it gave.
pub fn check(input: &[u8]) -> usize {
    let (text, reply) = input.split_at(input.iter().position(|&byte| byte == 0).unwrap_or(input.len()));
    let words = reply.get(1..).unwrap_or_default().as_chunks().0.iter().map(|&pair| u16::from_be_bytes(pair));
    let profiles: Profiles = toml::from_slice(text).unwrap_or_default();
    let mut values = 0;
    for map in profiles.values().filter_map(|profile| profile.map(None, None).ok()) {
        assert!(map.runs.iter().cloned().flatten().eq(0..map.registers.len()));
        for run in &map.runs {
            let request = map.request(run);
            assert!(
                (1..=125).contains(&request.count)
                    && request.address.checked_add(request.count - 1).is_some()
            );
            let reply: Vec<_> = words.clone().cycle().take(request.count.into()).collect();
            let read =
                map.registers[run.clone()].iter().filter_map(|register| register.read(request, &reply));
            values += read.inspect(|value| assert!(value.is_finite())).count();
        }
    }
    values
}
