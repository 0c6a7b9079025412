//! `TCP_INFO`.

use super::end::End;
use super::machine::State;
use core::mem::offset_of;
use linux_raw_sys::net::{TCPI_OPT_WSCALE, tcp_info};

/// A `struct tcp_info`. What is not measured is zero.
pub struct Info(pub [u8; offset_of!(tcp_info, tcpi_rehash)]);

macro_rules! fill {
    ($info:ident, $($field:ident: $kind:ty = $value:expr,)*) => {
        $($info.0[offset_of!(tcp_info, $field)..][..size_of::<$kind>()].copy_from_slice(&($value as $kind).to_ne_bytes());)*
    };
}

impl Info {
    /// That of a socket without a connection.
    pub fn of_state(state: State) -> Self {
        let mut info = Self([0; _]);
        fill!(info, tcpi_state: u8 = state,);
        info
    }

    pub fn of_end(end: &End) -> Self {
        let machine = &end.machine;
        let (sender, receiver, clock) = (&machine.sender, &machine.receiver, &machine.clock);
        let mut info =
            Self::of_state(if machine.state.is_over() { State::Closed } else { machine.state });
        fill!(info,
            tcpi_retransmits: u8 = clock.retries,
            tcpi_probes: u8 = clock.probes,
            tcpi_backoff: u8 = clock.backoff,
            tcpi_options: u8 = if receiver.scale == 0 { 0 } else { TCPI_OPT_WSCALE },
            _bitfield_1: u8 = receiver.scale << 4 | sender.scale,
            tcpi_rto: u32 = clock.timeout() / 1000,
            tcpi_snd_mss: u32 = sender.max_segment,
            tcpi_rcv_mss: u32 = receiver.max_segment,
            tcpi_unacked: u32 = sender.flight().div_ceil(sender.max_segment),
            tcpi_pmtu: u32 = end.path.mtu.min(u16::MAX.into()),
            tcpi_rtt: u32 = clock.round_trip / 1000,
            tcpi_rttvar: u32 = clock.variation / 1000,
            tcpi_snd_ssthresh: u32 = sender.congestion.threshold / sender.max_segment,
            tcpi_snd_cwnd: u32 = sender.congestion.window / sender.max_segment,
            tcpi_advmss: u32 = receiver.max_segment,
            tcpi_rcv_space: u32 = receiver.capacity,
            tcpi_total_retrans: u32 = sender.retransmissions,
            tcpi_bytes_acked: u64 = sender.acknowledged_bytes,
            tcpi_bytes_received: u64 = receiver.received_bytes,
            tcpi_notsent_bytes: u32 = sender.unsent(),
            tcpi_snd_wnd: u32 = sender.window,
            tcpi_rcv_wnd: u32 = receiver.window(),
        );
        info
    }
}
