//! The order in which services start, and the calls that would leave none.

use super::draft::Draft;
use super::origin::{Origin, latest};
use super::resolve::Node;
use anyhow::Result;

const SUPERVISOR: &str = "supervisor";

/// The supervisor, then callees before their callers, then the shim. Placement has no part in it,
/// so a service keeps its index, and its unit its build, when another service moves.
pub fn starting_order(draft: &Draft, nodes: &[Node]) -> Result<Vec<usize>> {
    let supervisor = nodes.iter().position(|node| node.entry.name == SUPERVISOR);
    let supervisor = supervisor.ok_or_else(|| {
        draft.origin.refuse(
            "the board has no supervisor to start its services",
            "extend a board, or add [services.supervisor] with `grants = [\"supervise\"]`",
        )
    })?;
    let (shims, others): (Vec<_>, Vec<_>) = (0..nodes.len()).partition(|&i| nodes[i].is_shim());
    let mut order = Vec::new();
    for root in [supervisor].into_iter().chain(others).chain(shims) {
        visit(nodes, root, &mut Vec::new(), &mut order)?;
    }

    if let Some(call) = nodes[supervisor].calls.first() {
        return Err(call.origin.refuse(
            "the supervisor starts first, so it can depend on no other service",
            "remove its `calls`",
        ));
    }
    let mut calls = nodes.iter().flat_map(|node| &node.calls);
    if let Some(call) = calls.find(|call| nodes[call.value].is_shim()) {
        let shim = &nodes[call.value].entry.name;
        return Err(call.origin.refuse(
            format!("`{shim}` is the shim, and nothing may call the shim"),
            format!("remove `{shim}` from `calls`"),
        ));
    }
    Ok(order)
}

/// Appends `node` to `order` after all that it calls. `stack` holds the calls that lead here, each
/// with its caller.
fn visit<'a>(
    nodes: &'a [Node],
    node: usize,
    stack: &mut Vec<(usize, &'a Origin)>,
    order: &mut Vec<usize>,
) -> Result<()> {
    if let Some(start) = stack.iter().position(|&(caller, _)| caller == node) {
        let cycle = &stack[start..];
        let names = cycle.iter().map(|&(caller, _)| caller).chain([node]);
        let names: Vec<_> = names.map(|index| nodes[index].entry.name.as_str()).collect();
        return Err(latest(cycle.iter().map(|&(_, origin)| origin)).refuse(
            format!("call cycle: {}", names.join(" -> ")),
            "remove one of these from `calls`; calls only go down",
        ));
    }
    if !order.contains(&node) {
        for call in &nodes[node].calls {
            stack.push((node, &call.origin));
            visit(nodes, call.value, stack, order)?;
            stack.pop();
        }
        order.push(node);
    }
    Ok(())
}
