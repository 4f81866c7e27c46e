"""Our own model of the Ascend C and CANN host APIs, which runs generated operator folders on the CPU."""
