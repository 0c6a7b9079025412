//! The options of a mount.

use super::Kind;
use mortise_service::{Context, Error, PAGE_BYTES, Result};

/// What was asked for. The mode and the owners are those of the root directory.
#[derive(Default)]
pub struct Options {
    pub pages: Option<u64>,
    pub inodes: Option<u64>,
    pub mode: Option<u16>,
    pub user: Option<u32>,
    pub group: Option<u32>,
}

impl Options {
    /// Reads `KEY=VALUE,...`, and fails with `INVAL` on anything that `kind` does not take.
    pub fn parse(cx: &Context, kind: Kind, text: &[u8]) -> Result<Self> {
        let mut options = Self::default();
        let text = str::from_utf8(text).map_err(|_| Error::INVAL)?;
        for option in text.split(',').filter(|option| !option.is_empty()) {
            let pair = option.split_once('=').filter(|_| !kind.is_synthetic());
            pair.and_then(|(key, value)| options.set(cx, key, value)).ok_or(Error::INVAL)?;
        }
        Ok(options)
    }

    fn set(&mut self, cx: &Context, key: &str, value: &str) -> Option<()> {
        match (key, value.strip_suffix('%')) {
            ("size", Some(percent)) => {
                self.pages =
                    Some(cx.frame_counts().total.checked_mul(percent.parse().ok()?)? / 100);
            }
            ("size", None) => self.pages = Some(scaled(value)?.div_ceil(PAGE_BYTES as u64)),
            ("nr_inodes", _) => self.inodes = Some(scaled(value)?),
            ("mode", _) => self.mode = Some(u16::from_str_radix(value, 8).ok()?),
            ("uid", _) => self.user = Some(value.parse().ok()?),
            ("gid", _) => self.group = Some(value.parse().ok()?),
            _ => return None,
        }
        Some(())
    }
}

/// A number that may end in `k`, `m` or `g`.
fn scaled(text: &str) -> Option<u64> {
    let (digits, shift) = [(['k', 'K'], 10), (['m', 'M'], 20), (['g', 'G'], 30)]
        .into_iter()
        .find_map(|(suffix, shift)| Some((text.strip_suffix(suffix)?, shift)))
        .unwrap_or((text, 0));
    digits.parse::<u64>().ok()?.checked_mul(1 << shift)
}
