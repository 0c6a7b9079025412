//! Services that are only a status: they start, die and start again, and run no code.

use crate::Machine;
use mortise_service::system::{
    Basics, FaultKind, LogExtent, Memory, Notification, Patience, Placement, ServiceId,
    ServiceState, ServiceStatus, Statistics, Supervision,
};
use mortise_service::{Error, Instant, Result, Short, Sink};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

#[derive(Default)]
pub(crate) struct Model {
    all: Vec<(ServiceStatus, VecDeque<Error>)>,
    watcher: Option<Notification>,
    patience: BTreeMap<ServiceId, Patience>,
    peer_hook: Option<Arc<dyn Fn() -> Result<u32> + Send + Sync>>,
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
            is_application: false,
            calls: 0,
            frames: 0,
            last_death: Short::default(),
        };
        let services = &mut self.state().services.all;
        services.push((status, VecDeque::new()));
        ServiceId(services.len() as u8 - 1)
    }

    /// Changes what the kernel says of `service`.
    pub fn edit_service(&self, service: ServiceId, edit: impl FnOnce(&mut ServiceStatus)) {
        edit(&mut self.state().services.all[usize::from(service.0)].0);
    }

    /// What the watchdog of `service` has been set to.
    pub fn patience(&self, service: ServiceId) -> Patience {
        self.state().services.patience.get(&service).copied().unwrap_or_default()
    }

    /// Has `hook` answer [`await_peer`] and `peer_generation`. Without one, a `Remote` for an added
    /// service follows that service's state, and any other peer is up, in the machine's generation.
    ///
    /// [`await_peer`]: mortise_service::Context::await_peer
    pub fn on_await_peer(&self, hook: impl Fn() -> Result<u32> + Send + Sync + 'static) {
        self.state().services.peer_hook = Some(Arc::new(hook));
    }

    pub(crate) fn await_peer(&self, peer: Option<ServiceId>, deadline: Instant) -> Result<u32> {
        let mut state = self.state();
        if let Some(hook) = state.services.peer_hook.clone() {
            drop(state);
            return hook();
        }
        while let Some((status, _)) = peer.and_then(|id| state.services.all.get(usize::from(id.0)))
        {
            match status.state {
                ServiceState::Up => return Ok(status.generation),
                ServiceState::Failed => return Err(Error::IO),
                ServiceState::Down if state.now >= deadline => {
                    return Err(Error::RESTARTED_UNDELIVERED);
                }
                ServiceState::Down => {}
            }
            state = self.changed.wait(state).expect("another thread of the test panicked");
        }
        Ok(state.generation)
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
        if status.state != ServiceState::Down {
            return Err(Error::EXIST);
        }
        refusals.pop_front().map_or(Ok(()), Err)?;
        (status.state, status.generation) = (ServiceState::Up, status.generation + 1);
        self.changed.notify_all();
        Ok(())
    }

    fn service_fault(&self, service: ServiceId, fault: FaultKind) -> Result<()> {
        let status = self.service_status(service)?;
        if status.state != ServiceState::Up {
            return Err(Error::RESTARTED_UNDELIVERED);
        }
        if status.placement == Placement::Kernel && fault != FaultKind::Panic {
            return Err(Error::INVAL);
        }
        self.kill(service, &format!("{fault:?}"));
        Err(Error::RESTARTED_DELIVERED)
    }

    fn service_kill(&self, service: ServiceId, generation: u32) -> Result<()> {
        let status = self.service_status(service)?;
        if status.state != ServiceState::Up || status.generation != generation {
            return Err(Error::RESTARTED_UNDELIVERED);
        }
        self.kill(service, "killed");
        Ok(())
    }

    fn service_abandon(&self, service: ServiceId) -> Result<()> {
        if self.service_status(service)?.state == ServiceState::Up {
            return Err(Error::EXIST);
        }
        self.edit_service(service, |status| status.state = ServiceState::Failed);
        self.changed.notify_all();
        Ok(())
    }

    fn service_watch(&self, service: ServiceId, patience: Patience) -> Result<()> {
        if self.service_status(service)?.placement == Placement::Kernel {
            return Err(Error::INVAL);
        }
        self.state().services.patience.insert(service, patience);
        Ok(())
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
