//! A meter's serial cable, played by a pseudo-terminal.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use jiff::tz::offset;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions};

/// Dropping it pulls the plug, and its name goes as udev's would.
pub struct Cable {
    meter_end: File,
    port: PathBuf,
}

impl Cable {
    pub fn plug(port: &Path) -> Cable {
        let meter_end = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        pty::unlockpt(&meter_end).unwrap();
        let mut settings = termios::tcgetattr(&meter_end).unwrap();
        settings.make_raw();
        termios::tcsetattr(&meter_end, OptionalActions::Now, &settings).unwrap();
        std::os::unix::fs::symlink(pty::ptsname(&meter_end, []).unwrap().to_str().unwrap(), port).unwrap();
        Cable { meter_end: meter_end.into(), port: port.into() }
    }

    /// What the other end has set.
    pub fn baud(&self) -> u32 {
        termios::tcgetattr(&self.meter_end).unwrap().output_speed()
    }

    /// At any other speed than the meter's, the other end gets only noise.
    pub fn send(&self, baud: u32, bytes: &[u8]) {
        (&self.meter_end).write_all(if self.baud() == baud { bytes } else { b"\0\x80\xf8" }).unwrap();
    }
}

impl Drop for Cable {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.port);
    }
}

/// A DSMR 5 telegram with this power in kW, and these further lines.
pub fn p1_telegram(time: Timestamp, power: f64, more: &str) -> Vec<u8> {
    let time = offset(1).to_datetime(time).strftime("%y%m%d%H%M%S");
    let text = format!(
        "/ABC5\\test\r\n\r\n1-3:0.2.8(50)\r\n0-0:1.0.0({time}W)\r\n1-0:1.7.0({power:06.3}*kW)\r\n{more}!"
    );
    let checksum = crc::Crc::<u16>::new(&crc::CRC_16_ARC).checksum(text.as_bytes());
    format!("{text}{checksum:04X}\r\n").into()
}
