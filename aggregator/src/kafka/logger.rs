//! librdkafka's logs and errors, which repeat many times a second during an outage.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use log::{debug, warn};
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

const REPEAT_AFTER: Duration = Duration::from_secs(60);

/// A client's context. Each kind of trouble is a warning once a minute, among all its clones.
///
/// A context with callbacks of its own holds one, and passes `log` and `error` on to it.
#[derive(Clone, Default)]
pub struct Logger {
    troubles: Arc<Mutex<Troubles>>,
    is_quiet: bool,
}

#[derive(Default)]
struct Troubles {
    /// By librdkafka's facility or error code, of which there are only so many.
    warned: HashMap<String, Instant>,
    last_error: Option<String>,
}

impl Troubles {
    fn is_news(&mut self, kind: &str, now: Instant) -> bool {
        let is_news = self.warned.get(kind).is_none_or(|&last| now - last >= REPEAT_AFTER);
        if is_news {
            self.warned.insert(kind.into(), now);
        }
        is_news
    }
}

impl Logger {
    /// One that never warns, for a client whose owner reports its failures.
    pub fn quiet() -> Logger {
        Logger { is_quiet: true, ..Logger::default() }
    }

    /// Why a broker was last out of reach, which a request that timed out does not say.
    pub fn take_last_error(&self) -> Option<String> {
        self.troubles().last_error.take()
    }

    fn troubles(&self) -> MutexGuard<'_, Troubles> {
        self.troubles.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn trouble(&self, kind: &str, text: &str) {
        if !self.is_quiet && self.troubles().is_news(kind, Instant::now()) {
            warn!("Kafka: {text}");
        } else {
            debug!("Kafka: {text}");
        }
    }
}

impl ClientContext for Logger {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, text: &str) {
        // A broker's failure comes as an error too, and one connection's settings serve every kind of client.
        if level as u8 > RDKafkaLogLevel::Warning as u8 || matches!(facility, "FAIL" | "CONFWARN") {
            debug!("Kafka: {facility}: {text}");
        } else {
            self.trouble(facility, text);
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let code = error.rdkafka_error_code();
        if code == Some(RDKafkaErrorCode::PartitionEOF) {
            return;
        } else if code != Some(RDKafkaErrorCode::AllBrokersDown) {
            self.troubles().last_error = Some(reason.into());
        }
        self.trouble(&format!("{code:?}"), reason);
    }
}

impl ConsumerContext for Logger {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_is_news_once_a_minute_and_hides_no_other_trouble() {
        let (mut troubles, start) = (Troubles::default(), Instant::now());
        let at = |second| start + Duration::from_secs(second);
        let news: Vec<_> = (0..150).filter(|&second| troubles.is_news("down", at(second))).collect();
        assert_eq!(news, [0, 60, 120]);
        assert!(troubles.is_news("login", at(150)));
    }
}
