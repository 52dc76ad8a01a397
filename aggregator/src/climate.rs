//! The node's thermometer, which all its partitions and sessions share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use wattmesh_monitor::Monitor;
use wattmesh_monitor::weather::{Temperatures, Thermometer};
use wattmesh_protocol::delivery::Parcel;
use wattmesh_protocol::{Columns, HOUR, Key, Millis};

#[derive(Clone)]
pub struct Climate {
    /// That of the meter which gives the temperature, if one does.
    key: Option<Key>,
    shared: Arc<Mutex<Shared>>,
}

struct Shared {
    thermometer: Thermometer,
    /// The first temperature of each hour, kept for partitions that come later.
    hours: BTreeMap<i64, (Millis, f64)>,
}

impl Climate {
    pub fn new(thermometer: Thermometer) -> Climate {
        let key = thermometer.meter().map(Key::of);
        Climate { key, shared: Arc::new(Mutex::new(Shared { thermometer, hours: BTreeMap::new() })) }
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// All that the file or the topic has brought, if that is more than so many hours.
    pub fn beyond(&self, known_hours: usize) -> Option<Temperatures> {
        let Shared { thermometer, hours } = &mut *self.lock();
        for (time, celsius) in thermometer.poll() {
            let first = hours.entry(time.div_euclid(HOUR)).or_insert((time, celsius));
            *first = if time < first.0 { (time, celsius) } else { *first };
        }
        (hours.len() > known_hours).then(|| hours.values().copied().collect())
    }

    /// The temperatures among an agent's readings.
    pub fn read(&self, agent: &str, parcels: &[Parcel]) -> Temperatures {
        let (mut temperatures, mut columns) = (Vec::new(), Columns::default());
        for Parcel { batch, .. } in parcels.iter().filter(|parcel| Some(parcel.batch.key) == self.key) {
            let (series, thermometer) =
                (batch.open(agent, &mut columns).unwrap_or_default(), &self.lock().thermometer);
            for (series, run) in
                series.iter().zip(columns.runs()).filter(|(series, _)| thermometer.is(series))
            {
                let celsius = |(time, value, _)| Some((time, thermometer.celsius(value, &series.unit)?));
                temperatures.extend(run.iter().filter_map(celsius));
            }
        }
        temperatures
    }

    pub fn show(&self, monitor: &Monitor) {
        self.lock().thermometer.show(monitor);
    }
}
