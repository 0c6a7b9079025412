//! `iommu` in `[machine]`, which stands for the hardware and for the service that drives it.

use super::draft::Draft;
use super::origin::At;
use super::platform::Platform;
use super::value::Value;
use anyhow::Result;
use mortise_image::Grants;

/// The service's name, and the role by which `devices` calls it.
const NAME: &str = "iommu";

/// Adds the service or takes it away.
pub fn merge(draft: &mut Draft, key: Value) -> Result<()> {
    draft.iommu = key.boolean()?.then(|| key.origin());
    if draft.iommu.is_none() {
        draft.services.retain(|service| service.name != NAME);
        return Ok(());
    }
    let service = draft.entry(key)?;
    let folder = crate::workspace().join("drivers/iommu");
    service.path.get_or_insert(At { value: folder, origin: key.origin() });
    service.provides = vec![NAME.to_owned()];
    service.grants |= Grants::DEVICES | Grants::FRAMES;
    service.restartable = false;
    Ok(())
}

/// Refuses a board on which the service could not confine the devices.
pub fn check(draft: &Draft) -> Result<()> {
    let Some(origin) = &draft.iommu else { return Ok(()) };
    let is_called = |call: &At<String>| call.value.trim_end_matches('*') == NAME;
    if draft.platform.platform == Platform::Rpi4 {
        Err(origin.refuse("a Raspberry Pi 4 has no IOMMU", "remove `iommu`"))
    } else if !draft.services.iter().flat_map(|service| &service.calls).any(is_called) {
        let fix = "give `devices` `calls = [\"iommu*\"]`, or remove `iommu`";
        Err(origin.refuse("no service puts devices behind the IOMMU", fix))
    } else {
        Ok(())
    }
}
