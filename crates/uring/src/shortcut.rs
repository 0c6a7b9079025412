//! The fast path: a lone request that ends at its first attempt takes no place in the table.

use crate::abi::{RequestFlags, Submission, op};
use crate::engine::{End, Engine};
use crate::{Host, Manner, Outcome, Prepared};
use mortise_service::Error;

/// The file of the latest request in a run of such, which the next is likely to name too.
pub struct Recent<File> {
    /// Its descriptor or index, with the flags that say which.
    name: (i32, u8),
    pub file: Option<File>,
}

impl<File> Recent<File> {
    pub const NONE: Self = Self { name: (0, 0), file: None };
}

impl<H: Host> Engine<'_, H> {
    /// Returns the result of `submission`, or else has done nothing and leaves it to the general path.
    #[inline(always)]
    pub fn shortcut(
        &mut self,
        submission: &Submission,
        recent: &mut Recent<H::File>,
    ) -> Option<i32> {
        let &Submission { opcode, flags, fd, address, length, buffer, .. } = submission;
        if flags & !RequestFlags::FIXED_FILE.bits() != 0 || submission.personality != 0 {
            return None;
        }
        match opcode {
            op::READ | op::WRITE => {}
            op::READ_FIXED | op::WRITE_FIXED => {
                self.state.registry.check_buffer(buffer, address, length).ok()?;
            }
            op::NOP if (submission.options, submission.priority, buffer) == (0, 0, 0) => {
                return Some(0);
            }
            _ => return None,
        }
        let Prepared { mut call, manner, .. } = self.host.prepare(submission).ok()?;
        if manner == Manner::Slow {
            return None;
        }
        if recent.file.is_none() || recent.name != (fd, flags) {
            self.release(recent.file.take());
            let found = match flags {
                0 => self.host.file(fd),
                _ => self.state.registry.file(fd.cast_unsigned()),
            };
            *recent = Recent { name: (fd, flags), file: Some(found.ok()?) };
        }
        match self.host.attempt(&mut call, recent.file.as_ref()) {
            Ok(Outcome::Whole(result) | Outcome::Short(result)) => Some(result),
            Ok(Outcome::Opened(..)) => unreachable!("a transfer opens nothing"),
            Err(Error::AGAIN) => None,
            Err(error) => Some(End::from(error).result),
        }
    }
}
