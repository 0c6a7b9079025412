//! Two hosts on a cable that can lose, repeat and reorder frames, in simulated time.

use crate::host::{Host, Open};
use fastrand::Rng;
use mortise_interfaces::links::Offloads;
use mortise_service::Instant;
use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::time::Duration;

const DELAY: Duration = Duration::from_millis(1);

/// How many frames in a hundred suffer each fate.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    pub lost: u8,
    pub repeated: u8,
    pub delayed: u8,
}

impl Weather {
    pub const CUT: Self = Self { lost: 100, repeated: 0, delayed: 0 };
}

pub struct Cable {
    pub hosts: [Host; 2],
    pub weather: Cell<Weather>,
    /// Every frame that has been sent, with the index of its sender.
    pub record: RefCell<Vec<(usize, Vec<u8>)>>,
    random: RefCell<Rng>,
    under_way: RefCell<Vec<(Instant, usize, Vec<u8>)>>,
}

impl Cable {
    pub fn new(seed: u64) -> Self {
        Self::between([1, 2].map(|number| Host::new(number, Offloads::empty())), seed)
    }

    pub fn between(hosts: [Host; 2], seed: u64) -> Self {
        let random = RefCell::new(Rng::with_seed(seed));
        Self {
            hosts,
            weather: Cell::default(),
            record: RefCell::default(),
            random,
            under_way: RefCell::default(),
        }
    }

    pub fn now(&self) -> Instant {
        self.hosts[0].cx.now()
    }

    /// Lets both hosts work, and returns when something next happens.
    fn work(&self) -> Instant {
        let (now, weather) = (self.now(), self.weather.get());
        let (mut random, mut under_way) = (self.random.borrow_mut(), self.under_way.borrow_mut());
        let mut next = Instant::NEVER;
        for (index, host) in self.hosts.iter().enumerate() {
            let arrived = under_way.extract_if(.., |(time, to, _)| *time <= now && *to == index);
            host.driver.incoming.lock().unwrap().extend(arrived.map(|(_, _, frame)| frame));
            next = next.min(host.server.poll(&host.cx));
            for frame in host.driver.outgoing.lock().unwrap().drain(..) {
                // The link has room again, which its host must hear of.
                next = now;
                let mut happens = |chance| random.u8(..100) < chance;
                let copies = if happens(weather.lost) {
                    0
                } else {
                    1 + usize::from(happens(weather.repeated))
                };
                for _ in 0..copies {
                    let slowness =
                        if random.u8(..100) < weather.delayed { random.u32(2..8) } else { 1 };
                    under_way.push((now + DELAY * slowness, 1 - index, frame.clone()));
                }
                self.record.borrow_mut().push((index, frame));
            }
        }
        under_way.iter().map(|(time, ..)| *time).fold(next, Instant::min)
    }

    fn advance_to(&self, time: Instant) {
        let step = time.since(self.now());
        self.hosts.iter().for_each(|host| host.machine.advance(step));
    }

    /// Runs until `is_done`, which is asked after everything that happens, and returns how long that
    /// took. It fails if nothing more is going to happen, or after an hour.
    #[track_caller]
    pub fn until(&self, mut is_done: impl FnMut() -> bool) -> Duration {
        let start = self.now();
        while !is_done() {
            self.work();
            if !is_done() {
                let next = self.work();
                assert!(next < start + Duration::from_secs(3600) || is_done(), "stuck");
                self.advance_to(next.min(self.now() + Duration::from_millis(100)));
            }
        }
        self.now().since(start)
    }

    pub fn run(&self, time: Duration) {
        let end = self.now() + time;
        while let next = self.work()
            && next <= end
        {
            self.advance_to(next);
        }
        self.advance_to(end);
    }

    /// A connection from the first host to `address`, which is the second's or its own.
    pub fn connect(&self, address: SocketAddr) -> [Open<'_>; 2] {
        let listener = self.hosts[usize::from(!address.ip().is_loopback())].listen(address, 1);
        let (client, mut server) = (self.hosts[0].dial(address), None);
        self.until(|| {
            server = server.take().or_else(|| listener.accept().ok());
            server.is_some()
        });
        assert_eq!(client.connect(address), Ok(()));
        [client, server.unwrap()]
    }
}
