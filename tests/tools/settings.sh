# shellcheck shell=bash disable=SC2154,SC2016 # The runner sets the rest; jq expands.
# The site's and the user's sluice.conf, through a copy of the installation.

own_site() {
    cp -a "$sluice_prefix" site
    mkdir -p site/etc home/.config/sluice
    site=$scratch/site/etc/sluice.conf user=$scratch/home/.config/sluice/sluice.conf
    export PATH=$scratch/site/bin:$PATH XDG_CONFIG_HOME=$scratch/home/.config
}

# expect_knob NAME VALUE ORIGIN
expect_knob() {
    local found
    found=$(sluice-info --config --json | jq -r --arg name "SLUICE_$1" '.knobs[] | select(.name == $name) | "\(.value) \(.from)"')
    [[ $found == "$2 $3" ]] || fail "SLUICE_$1 is '$found', not '$2 $3'"
}

precedence() {
    own_site
    printf '%s\n' SLUICE_CREDITS=3 SLUICE_RING_AFTER=4 SLUICE_CRC=on SLUICE_IDLE=yield >"$site"
    printf '%s\n' SLUICE_RING_AFTER=9 SLUICE_RING_AFTER=5 SLUICE_CRC= >"$user"
    expect_knob CREDITS 3 "$site:1"
    expect_knob RING_AFTER 5 "$user:2"
    expect_knob CRC off "$user:3"
    expect_knob RNDV auto default
    SLUICE_RING_AFTER=6 expect_knob RING_AFTER 6 environment
    SLUICE_IDLE='' expect_knob IDLE auto environment
    XDG_CONFIG_HOME='' HOME=$scratch/home expect_knob RING_AFTER 5 "$user:2"
    SLUICE_CONFIG=/dev/null expect_knob RING_AFTER 4 "$site:2"
    sluice-info --config | grep -A1 -x SLUICE_CREDITS=3 | grep -F "From: $site:1"
}

# The library finds the file by its own place, and the report follows the file's SLUICE_STATS.
reaches_ranks() {
    own_site
    echo 'SLUICE_RING_SLOTS = 0' >"$site"
    echo "SLUICE_STATS = $scratch/stats" >"$user"
    need_mpi "$1"
    mpi_launcher "$1" 2
    sluice-run --all-traffic --report "${launcher[@]}" "$sluice_build/checked/$1" light=1 max=1024 sizes 2>&1 |
        grep 'Sluice report: 2 processes'
    read_stats
    expect_stats 'sent_ring == 0' 'sent_channel > 100'
}

as_people_save_them() {
    local text
    export SLUICE_CONFIG=$scratch/mine PLACE='/a b' HOME=/home/me
    for text in '\xef\xbb\xbf# mine\r\nSLUICE_CREDITS=7\r\n' '; mine\rsluice_credits = 7\r' \
        '\n\texport SLUICE_CREDITS="7"  # seven' " \ncredits\t=\t'7';\n\n" '#\xe9\nSLUICE_CREDITS=7 ; seven\n' \
        '\xc2\xa0\nSLUICE_CREDITS\xc2\xa0=\xc2\xa07\xc2\xa0'; do
        printf '%b' "$text" >mine
        expect_knob CREDITS 7 "$scratch/mine:2"
    done
    # shellcheck disable=SC2088 # Sluice expands it.
    for text in '~/run#1|/home/me/run#1' '"${PLACE}/x # y"|/a b/x # y' '$PLACE/$UNSET_HERE.x|/a b/.x' \
        "'\$PLACE'|\$PLACE" '/my files/é  # here|/my files/é'; do
        echo "SLUICE_STATS=${text%|*}" >mine
        expect_knob STATS "${text#*|}" "$scratch/mine:1"
    done
}

bad_lines() {
    local text
    export SLUICE_CONFIG=mine
    for text in 'SLUICE_CREDITS=many|SLUICE_CREDITS=many is not valid: it takes a number' \
        'SLUICE_CREDITS 7|cannot read .*SLUICE_NAME=value' '[sluice]|cannot read' \
        'SLUICE_STATS="/a|.*a quote is not closed' 'SLUICE_STATS=${HOME|.*a \$ must' \
        'SLUICE_DEVICES=shm;tcp|.*parted by commas' 'S\0L\0|.*save the file as UTF-8'; do
        printf '# first\n%b\n' "${text%|*}" >mine
        expect_failure "error: mine:2: ${text#*|}" sluice-info --config >/dev/null
    done
    expect_failure 'error: mine:2' sluice-perf --time 1
    printf 'SLUICE_CREDITS=many\nSLUICE_CREDIT=3\n' >mine
    SLUICE_CREDITS=4 sluice-info --config 2>errors.txt >/dev/null
    grep 'warning: mine:1: SLUICE_CREDITS=many' errors.txt
    grep 'warning: mine:2: SLUICE_CREDIT is not a setting.*SLUICE_CREDITS' errors.txt
    SLUICE_CONFIG=absent expect_failure 'cannot read the settings in absent.*SLUICE_CONFIG' sluice-info
    SLUICE_CONFIG=. expect_failure 'cannot read the settings in \.: Is a directory' sluice-info
    SLUICE_CONFIG=/dev/zero expect_failure '/dev/zero:1' sluice-info
}

module_variables() {
    env SLUICE_{ROOT,HOME,DIR,VERSION,INC,LIBDIR,ROOT_DIR,LIBRARY_PATH}=/opt SLUICE_RING=1 sluice-info 2>errors.txt
    [[ $(<errors.txt) == *"SLUICE_RING is not"* && $(wc -l <errors.txt) == 1 ]] || fail "$(<errors.txt)"
}

statistics_folder() {
    export SLUICE_DEVICES=shm SLUICE_CMA=off
    SLUICE_STATS=absent/run expect_failure 'FAILED +statistics: .*absent/run' sluice-info --check
    SLUICE_STATS=run sluice-info --check | grep 'ok  *statistics'
    ! compgen -G 'run*' || fail "the check left a file"
}

test_defaults run=parallel
test_case precedence precedence
test_case reaches-ranks-openmpi5 reaches_ranks openmpi5
test_case reaches-ranks-mpich reaches_ranks mpich
test_case as-people-save-them as_people_save_them
test_case bad-lines bad_lines
test_case module-variables module_variables
test_case statistics-folder statistics_folder
