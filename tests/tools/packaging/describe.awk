# Turns the output of `cc -E -dD sluice.h` into a program that prints its types and constants.
# The size of a struct is left out: callers pass it, so that fields can be appended.

function trimmed(text) {
    gsub(/^[ \t]+|[ \t;,]+$/, "", text)
    gsub(/[ \t]+/, " ", text)
    return text
}

function constant(name) {
    printf "printf(\"constant %s %%lld\\n\", (long long)(%s));\n", name, name
}

function field(declaration, name) {
    name = declaration
    sub(/[[)].*/, "", name)
    sub(/.*[ *]/, "", name)
    printf "printf(\"field %s at %%zu of %%zu: %s\\n\", offsetof(struct %s, %s), sizeof(((struct %s *)0)->%s));\n",
        type, declaration, type, name, type, name
}

BEGIN { print "#include <stdio.h>\nint main(void) {" }
END { print "}" }

/^# [0-9]+ "/ { ours = /sluice\.h"/; next }
!ours || !NF { next }
/^#define SLUICE_/ && NF > 2 { constant($2) }
/^typedef / { printf "puts(\"%s\");\n", trimmed($0) }
/^(struct|enum) [a-z_]+ [{]/ { kind = $1; type = $2; next }
/^[}]/ { kind = "" }
kind == "enum" { constant(trimmed($1)) }
kind == "struct" { pending = pending $0 }
kind == "struct" && /;/ { field(trimmed(pending)); pending = "" }
