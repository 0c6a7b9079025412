//! From one request to the datagrams that answer it.

use super::message::{Body, Header, Request, family};
use super::{addresses, links, neighbours, routes};
use crate::Call;
use core::net::IpAddr;
use linux_raw_sys::net::{AF_INET, AF_INET6};
use linux_raw_sys::netlink::*;
use mortise_fallible::Vec;
use mortise_interfaces::processes::Privileges;
use mortise_service::{Error, Result};
use zerocopy::IntoBytes;

/// Programs count on a page being enough for any part of a dump.
const MAX_DATAGRAM_BYTES: usize = 4096;

const NEW_LINK: u16 = RTM_NEWLINK as u16;
const GET_LINK: u16 = RTM_GETLINK as u16;
const SET_LINK: u16 = RTM_SETLINK as u16;
const NEW_ADDRESS: u16 = RTM_NEWADDR as u16;
const REMOVE_ADDRESS: u16 = RTM_DELADDR as u16;
const GET_ADDRESS: u16 = RTM_GETADDR as u16;
const NEW_ROUTE: u16 = RTM_NEWROUTE as u16;
const REMOVE_ROUTE: u16 = RTM_DELROUTE as u16;
const GET_ROUTE: u16 = RTM_GETROUTE as u16;
const NEW_NEIGHBOUR: u16 = RTM_NEWNEIGH as u16;
const REMOVE_NEIGHBOUR: u16 = RTM_DELNEIGH as u16;
const GET_NEIGHBOUR: u16 = RTM_GETNEIGH as u16;

/// The answer, while it is written.
struct Answer {
    header: Header,
    datagrams: Vec<Vec<u8>>,
}

impl Answer {
    fn add(&mut self, kind: u16, flags: u32, body: &Body) -> Result<()> {
        let needed = size_of::<Header>() + body.0.len();
        if self
            .datagrams
            .last()
            .is_none_or(|last| last.len() + needed > MAX_DATAGRAM_BYTES || flags & NLM_F_MULTI == 0)
        {
            self.datagrams.push(Vec::new())?;
        }
        let header = Header { kind, flags: flags as u16, ..self.header };
        self.datagrams.last_mut().map_or(Ok(()), |last| body.write(header, last))
    }
}

impl Call<'_> {
    /// Serves a request from the socket at `port`.
    pub(super) fn serve_request(&self, port: u32, request: &Request) -> Result<Vec<Vec<u8>>> {
        let mut answer =
            Answer { header: Header { port, ..request.header }, datagrams: Vec::new() };
        let kind = request.header.kind;
        // Each sort of thing has four requests, of which the third changes nothing.
        let is_question = kind % 4 == GET_LINK % 4;
        let outcome = if !request.has(NLM_F_REQUEST) || u32::from(kind) < NLMSG_MIN_TYPE {
            Ok(())
        } else if !is_question {
            self.require(Privileges::NET_ADMIN).and_then(|()| self.change(request))
        } else if !request.has(NLM_F_DUMP) {
            self.look_up(request, &mut answer)
        } else {
            match self.dump(request, &mut answer) {
                Ok(()) => return Ok(answer.datagrams),
                failure => failure,
            }
        };
        let mut body = Body::new(&-i32::from(outcome.err().map_or(0, Error::errno)))?;
        body.append(request.header.as_bytes())?;
        match outcome {
            Ok(()) if request.has(NLM_F_ACK) => {
                answer.add(NLMSG_ERROR as u16, NLM_F_CAPPED, &body)?
            }
            Ok(()) => {}
            Err(_) => {
                answer.datagrams.clear();
                body.append(request.payload)?;
                answer.add(NLMSG_ERROR as u16, 0, &body)?;
            }
        }
        Ok(answer.datagrams)
    }

    fn change(&self, request: &Request) -> Result<()> {
        let change = match request.header.kind {
            NEW_LINK | SET_LINK => links::change,
            NEW_ADDRESS => addresses::add,
            REMOVE_ADDRESS => addresses::remove,
            NEW_ROUTE => routes::add,
            REMOVE_ROUTE => routes::remove,
            NEW_NEIGHBOUR | REMOVE_NEIGHBOUR => return neighbours::change(self, request),
            _ => return Err(Error::OPNOTSUPP),
        };
        self.reconfigure(|topology| change(topology, request))
    }

    fn look_up(&self, request: &Request, answer: &mut Answer) -> Result<()> {
        let topology = self.topology();
        match request.header.kind {
            GET_LINK => {
                answer.add(NEW_LINK, 0, &links::describe(self, links::find(&topology, request)?)?)
            }
            GET_ROUTE => answer.add(NEW_ROUTE, 0, &routes::look_up(&topology, request)?),
            _ => Err(Error::OPNOTSUPP),
        }
    }

    /// Lists all of one sort, IPv4 before IPv6. Only the request's family filters it.
    fn dump(&self, request: &Request, answer: &mut Answer) -> Result<()> {
        let (topology, (asked, _)) = (self.topology(), request.parse::<u8>()?);
        let mut add = |kind, body: Result<Body>| answer.add(kind, NLM_F_MULTI, &body?);
        let families =
            [AF_INET as u8, AF_INET6 as u8].into_iter().filter(|&one| asked == 0 || asked == one);
        let indices = || topology.interfaces().iter().map(|interface| interface.device.index);
        let is_of = |wanted, address: IpAddr| family(address) == wanted;
        match request.header.kind {
            GET_LINK => {
                for interface in topology.interfaces() {
                    add(NEW_LINK, links::describe(self, interface))?;
                }
            }
            GET_ADDRESS => {
                for wanted in families {
                    let all = indices().flat_map(|index| topology.addresses_of(index));
                    for address in all.filter(|address| is_of(wanted, address.prefix.address)) {
                        add(NEW_ADDRESS, addresses::describe(&topology, address))?;
                    }
                }
            }
            GET_ROUTE => {
                let sorted = crate::admin::interfaces::sorted_routes(&topology)?;
                for wanted in families {
                    for route in
                        sorted.iter().filter(|route| is_of(wanted, route.destination.address))
                    {
                        add(NEW_ROUTE, routes::describe(route))?;
                    }
                }
            }
            GET_NEIGHBOUR => {
                for (wanted, index) in
                    families.flat_map(|wanted| indices().map(move |index| (wanted, index)))
                {
                    let all = topology.interface(index)?.device.neighbours(self)?;
                    for neighbour in all.iter().filter(|neighbour| is_of(wanted, neighbour.address))
                    {
                        add(NEW_NEIGHBOUR, neighbours::describe(index, neighbour))?;
                    }
                }
            }
            _ => return Err(Error::OPNOTSUPP),
        }
        add(NLMSG_DONE as u16, Body::new(&0i32))
    }
}
