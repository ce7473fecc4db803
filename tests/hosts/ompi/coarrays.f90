! Coarrays as OpenCoarrays maps them: allocated windows, and a dynamic one for components.
program coarrays
    use iso_fortran_env
    implicit none
    type bag
        integer, allocatable :: items(:)
    end type
    type(bag) :: own[*]
    type(lock_type) :: guard[*]
    type(event_type) :: done[*]
    integer(atomic_int_kind) :: visits[*]
    integer :: total[*], i, turn, left, right
    real(real64), allocatable :: grid(:, :)[:]

    right = modulo(this_image(), num_images()) + 1
    left = modulo(this_image() - 2, num_images()) + 1
    total = 0
    visits = 0
    allocate (grid(50, 50)[*], source=0d0)
    do turn = 1, 3
        allocate (own%items(100*turn))
        own%items = [(i*this_image(), i=1, 100*turn)]
        sync all
        if (own[right]%items(100*turn) /= 100*turn*right) error stop "a component is wrong"
        grid(turn, :)[right] = real(this_image(), real64)
        lock (guard[1])
        total[1] = total[1] + 1
        unlock (guard[1])
        call atomic_add(visits[1], 1)
        event post(done[right])
        event wait(done)
        sync all
        if (any(grid(turn, :) /= left) .or. any(grid(turn + 1:, :) /= 0)) error stop "a row is wrong"
        deallocate (own%items)
    end do
    if (total[1] /= 3*num_images() .or. visits[1] /= 3*num_images()) error stop "a count is wrong"
    sync all
    print '(a)', "coarrays passed"
end program
