# shellcheck shell=bash
# The guests themselves, so that a broken rig is not taken for a fault of Sluice's.

rails_are_active() {
    [[ $(ibv_devinfo | grep -c PORT_ACTIVE) == 2 ]]
    [[ $(node-sh node2 ibv_devinfo | grep -c PORT_ACTIVE) == 2 ]]
}

test_case rails hosts=2 rails=2 rails_are_active
