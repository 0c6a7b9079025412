//! How long a call may take before its service counts as hung. The kernel does the measuring.

use crate::services;
use core::time::Duration;
use mortise_service::system::{Patience, Placement, ServiceStatus};
use mortise_service::{Context, Result};

/// A sleep is allowed twice the 30 seconds that Linux gives a disk.
const RESTARTABLE: Patience =
    Patience { running: Some(Duration::from_secs(5)), sleeping: Some(Duration::from_secs(60)) };

/// Here a false alarm costs a reboot, and no disk is slow enough to deserve one.
const VITAL: Patience = Patience { running: Some(Duration::from_secs(30)), sleeping: None };

/// The limits of a service. A trusted application may compute for as long as its client likes.
pub fn patience(status: &ServiceStatus) -> Patience {
    match status {
        ServiceStatus { placement: Placement::Kernel, .. }
        | ServiceStatus { is_application: true, .. } => Patience::default(),
        ServiceStatus { restartable: true, .. } => RESTARTABLE,
        _ => VITAL,
    }
}

/// Has the kernel watch every unit but its own.
pub fn start(cx: &Context) -> Result<()> {
    let mut watched = services(cx).filter(|(_, status)| status.placement != Placement::Kernel);
    watched.try_for_each(|(id, status)| cx.service_watch(id, patience(&status)))
}
