//! Services that are only a status: they start, die and start again, and run no code.

use crate::Machine;
use mortise_service::system::{
    Basics, FaultKind, LogExtent, Memory, Notification, Placement, ServiceId, ServiceState,
    ServiceStatus, Statistics, Supervision,
};
use mortise_service::{Error, Result, Short, Sink};
use std::collections::VecDeque;

#[derive(Default)]
pub(crate) struct Model {
    all: Vec<(ServiceStatus, VecDeque<Error>)>,
    watcher: Option<Notification>,
}

impl Machine {
    /// Adds a service that is down, in a unit of its own. One outside the kernel can restart.
    pub fn add_service(&self, name: &str, placement: Placement) -> ServiceId {
        let name = Short::new(name.as_bytes());
        let status = ServiceStatus {
            name,
            unit: name,
            placement,
            state: ServiceState::Down,
            generation: 0,
            restartable: placement != Placement::Kernel,
            frames: 0,
            last_death: Short::default(),
        };
        let services = &mut self.state().services.all;
        services.push((status, VecDeque::new()));
        ServiceId(services.len() as u8 - 1)
    }

    /// Makes one coming start of `service` fail with `error`.
    pub fn refuse_start(&self, service: ServiceId, error: Error) {
        self.state().services.all[usize::from(service.0)].1.push_back(error);
    }

    /// Takes `service` down, and tells the watcher of deaths.
    pub fn kill(&self, service: ServiceId, cause: &str) {
        let watcher = {
            let services = &mut self.state().services;
            let (status, _) = &mut services.all[usize::from(service.0)];
            (status.state, status.last_death) = (ServiceState::Down, Short::new(cause.as_bytes()));
            services.watcher
        };
        if let Some(watcher) = watcher {
            self.notification_signal(watcher).expect("the watcher is a live notification");
        }
    }
}

impl Supervision for Machine {
    fn service_status(&self, service: ServiceId) -> Result<ServiceStatus> {
        Ok(self.state().services.all.get(usize::from(service.0)).ok_or(Error::NOENT)?.0)
    }

    fn service_start(&self, service: ServiceId) -> Result<()> {
        let mut state = self.state();
        let (status, refusals) =
            state.services.all.get_mut(usize::from(service.0)).ok_or(Error::NOENT)?;
        if status.state == ServiceState::Up {
            return Err(Error::EXIST);
        }
        refusals.pop_front().map_or(Ok(()), Err)?;
        (status.state, status.generation) = (ServiceState::Up, status.generation + 1);
        Ok(())
    }

    fn service_fault(&self, service: ServiceId, fault: FaultKind) -> Result<()> {
        let status = self.service_status(service)?;
        if status.state == ServiceState::Down {
            return Err(Error::RESTARTED_UNDELIVERED);
        }
        if status.placement == Placement::Kernel && fault != FaultKind::Panic {
            return Err(Error::INVAL);
        }
        self.kill(service, &format!("{fault:?}"));
        Err(Error::RESTARTED_DELIVERED)
    }

    fn deaths_watch(&self, notification: Notification) -> Result<()> {
        self.state().services.watcher = Some(notification);
        Ok(())
    }

    fn pools_trim(&self) -> Result<bool> {
        Ok(false)
    }

    fn statistics(&self) -> Result<Statistics> {
        Ok(Statistics {
            frames: self.frame_counts(),
            tokens: self.tokens_in_use() as u64,
            ..Statistics::default()
        })
    }

    fn log_read(&self, position: u64, into: Sink<'_>) -> Result<LogExtent> {
        let log = self.log();
        let start = log.len().min(position as usize);
        Ok(LogExtent {
            start: start as u64,
            bytes: self.transfer(into, log.as_bytes()[start..].into()),
        })
    }
}
