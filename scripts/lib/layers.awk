# Checks that includes point down the layers only, that outside types stay in their folder, that
# nothing above device/ names a device, and that the upper layers keep to their part of a peer.
# Give it paths from the top of the checkout.

BEGIN {
    count = split("base wire device memory gpu request credit,vbuf link connection chunk rndv,rma transport heap hosts", rows, " ")
    for (row = 1; row <= count; row++)
        for (i = split(rows[row], names, ","); i > 0; i--)
            level[names[i]] = row
    split("delivery rndv rma rma_counts index status name backlog self up crc eager_max pairs away epoch incarnation", names, " ")
    for (i in names)
        open_to_all[names[i]] = 1
    devices = "ibv|shared.memory"
    while ((getline line <"src/device/device.h") > 0)
        if (line ~ /^\t(MAPPED|POSTED)\(/ && split(line, words, /[(,]/))
            devices = devices "|" words[2]
}

function complain(text) {
    printf "%s:%d: %s\n", FILENAME, FNR, text
    failed = 1
}

FNR == 1 {
    split(FILENAME, path, "/")
    layer = path[1] == "src" ? path[2] : "the public header"
    if (path[1] == "src" && !(layer in level))
        complain("src/" layer " is not one of the layers")
}

/^[ \t]*#[ \t]*include/ {
    split($0, quoted, /["<>]/)
    header = quoted[2]
    folder = header
    sub(/\/.*/, "", folder)
    if (header ~ /(^|\/)\.\.\//)
        complain("name " header " from the top of src/")
    else if (folder in level && (path[1] != "src" || level[folder] > level[layer]))
        complain(layer " may not include " header ", which lies above it")
    else if (layer == "hosts" && folder in level && index(header, "hosts/" path[3] "/") != 1)
        complain("a host may include only sluice.h and its own files, not " header)
    else if (folder == "infiniband" && FILENAME !~ /^src\/device\/verbs\//)
        complain("only device/verbs may see verbs")
    else if (header ~ /^rdma\/(fabric|fi_|providers)/ && FILENAME !~ /^src\/hosts\/libfabric\//)
        complain("only the provider may see libfabric")
    else if (header ~ /^(mpi\.h|ompi[_\/]|opal[_\/])/ && FILENAME !~ /^src\/hosts\/ompi\//)
        complain("the library may not see MPI, but for hosts/ompi")
}

layer in level && level[layer] > level["device"] {
    text = tolower($0)
    gsub(/shm_remap/, "", text) # a flag of the kernel's
    if (text ~ "(^|[^a-z])(" devices ")([^a-z]|$)")
        complain("this names a device; ask what it can do, or name the capability")
}

layer in level && level[layer] > level["connection"] {
    for (rest = $0; match(rest, /peer->[a-z_]+/); rest = substr(rest, RSTART + RLENGTH))
        if (!(substr(rest, RSTART + 6, RLENGTH - 6) in open_to_all))
            complain(substr(rest, RSTART, RLENGTH) " is the link's own; ask the link")
}

END { exit failed }
