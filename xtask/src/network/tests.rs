use super::*;
use crate::cli::Task;
use clap::Parser;
use mortise_init::Address;

fn network(tables: &[Interface], options: &[&str]) -> Result<Network> {
    let Task::Check { options } = Task::try_parse_from([&["xtask", "check"], options].concat())?
    else {
        unreachable!()
    };
    Network::new(tables, &options)
}

fn table(name: &str, ip: [u8; 4]) -> Interface {
    let addresses = vec![Address { ip: ip.into(), prefix_bits: 24 }];
    Interface { name: name.to_owned(), addresses, ..Interface::default() }
}

fn backends(tables: &[Interface], options: &[&str]) -> Vec<String> {
    let mut qemu = Command::new("qemu");
    network(tables, options).unwrap().plug_into(&mut qemu, &Default::default()).unwrap();
    qemu.get_args().skip(1).step_by(4).map(|word| word.to_string_lossy().into_owned()).collect()
}

#[test]
fn a_machine_has_no_nic_unless_asked() {
    assert!(backends(&[], &[]).is_empty());
}

#[test]
fn a_forward_brings_a_private_nic_and_listens_on_loopback_alone() {
    assert_eq!(
        backends(&[], &["--forward=8080:80"]),
        ["user,restrict=on,net=10.0.2.0/24,hostfwd=tcp:127.0.0.1:8080-10.0.2.15:80,id=eth0"]
    );
}

#[test]
fn a_forward_finds_a_fixed_address_or_gets_a_nic_of_its_own() {
    let near = backends(&[table("lan", [10, 0, 2, 7])], &["--forward=1:2"]);
    assert!(matches!(&near[..], [only] if only.ends_with("1-10.0.2.7:2,id=lan")), "{near:?}");
    let far = backends(&[table("eth0", [192, 168, 1, 7])], &["--forward=1:2"]);
    assert!(matches!(&far[..], [_, own] if own.ends_with("1-10.0.3.15:2,id=eth1")), "{far:?}");
}

#[test]
fn only_a_private_nic_without_a_table_asks_for_an_address() {
    let options = ["--nic=a=user", "--nic=b=link:/x=y", "--nic=c=user"];
    let interfaces = network(&[table("c", [10, 0, 3, 7])], &options).unwrap().interfaces();
    assert_eq!(Vec::from_iter(interfaces.iter().map(|one| one.dhcp)), [true, false, false]);
}

#[test]
fn a_port_that_is_taken_is_refused_by_number() {
    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = taken.local_addr().unwrap().port();
    let network = network(&[], &[&format!("--forward={port}:80")]).unwrap();
    assert!(network.check_ports().unwrap_err().to_string().contains(&format!("port {port}")));
}

#[test]
fn bad_options_are_refused() {
    let many: Vec<_> = (0..=MAX_NICS).map(|number| format!("--nic=n{number}=user")).collect();
    let cases: &[&[&str]] = &[
        &["--forward=80"],
        &["--forward=0:80"],
        &["--forward=80:65536"],
        &["--forward=0.0.0.0:80:80"],
        &["--nic=eth0"],
        &["--nic=eth0=tap"],
        &["--nic=eth0=link:"],
        &["--nic==user"],
        &["--nic=lo=user"],
        &["--nic=a,restrict=user"],
        &["--nic=sixteen-letters-=user"],
        &["--nic=a=user", "--nic=a=user"],
        &["--nic=a=link:x", "--nic=b=link:x"],
        &["--pcap=x"],
        &Vec::from_iter(many.iter().map(String::as_str)),
    ];
    for options in cases {
        assert!(network(&[], options).is_err(), "{options:?}");
    }
}
