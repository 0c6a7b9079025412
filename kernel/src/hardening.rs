//! Turns on the protections that the board asks for, or refuses to start.

use crate::memory::window;
use crate::report::refuse;
use crate::{arch, unit};
use mortise_image::{Board, Placement, SegmentKind};
use mortise_service::Result;

fn require(protection: &str, enabled: core::result::Result<(), &str>) {
    if let Err(feature) = enabled {
        refuse(format_args!("the board asks for {protection}, but this machine lacks {feature}"));
    }
}

/// Runs before any unit is loaded, and before the other cores start.
pub fn enable(board: &Board<'_>) {
    if let Some(domain) =
        board.units.iter().find(|unit| matches!(unit.placement, Placement::Domain(_)))
    {
        arch::enable_domains().unwrap_or_else(|feature| {
            refuse(format_args!(
                "{0} is placed in a domain, but this CPU lacks {feature}; try --place {0}=process",
                domain.name
            ))
        });
    }
    if board.hardening.branch_protection {
        require("branch protection", arch::enable_branch_protection());
    }
    if board.hardening.monitor {
        require("the monitor", arch::monitor::missing_feature().map_or(Ok(()), Err));
    }
}

/// Tells the monitor which code may run in the kernel's mode, once all of it is loaded.
pub fn approve_code() -> Result<()> {
    let images = unit::all().iter().filter_map(unit::Unit::image);
    let domains = images.filter(|image| matches!(image.placement, Placement::Domain(_)));
    let code = domains.flat_map(|image| &image.segments).filter(|it| it.kind == SegmentKind::Code);
    arch::monitor::prepare(code.map(|it| it.address..it.address + it.bytes).chain([window::code()]))
}
