! Fortran's kinds of procedure. It prints what counts.h describes. GCC cannot be told not to inline
! one, so "kept" are those that it leaves alone anyway: they are called through pointers.
module heat
  implicit none
  integer :: calls(8) = 0
  real(8), volatile :: sink = 0
  integer, volatile :: rounds = 20
contains
  subroutine Relax(n)
    integer, intent(in) :: n
    integer :: i
    calls(1) = calls(1) + 1
    do i = 1, n
      sink = sink + i
    end do
  end subroutine

  subroutine smooth(n)
    integer, intent(in) :: n
    calls(2) = calls(2) + 1
    sink = sink / (n + 1)
  end subroutine

  function norm(values) result(total)
    real(8), intent(in) :: values(:)
    real(8) :: total
    calls(3) = calls(3) + 1
    total = sqrt(sum(values * values)) + sink
  end function
end module

subroutine legacy(n)
  use heat
  integer, intent(in) :: n
  calls(4) = calls(4) + 1
  sink = sink + n
end subroutine

subroutine older(n)
  use heat
  integer, intent(in) :: n
  calls(5) = calls(5) + 1
  sink = sink - log(n + 1.0d0)
end subroutine

program demo
  use heat
  implicit none
  procedure(relax) :: legacy
  type :: step
    procedure(relax), pointer, nopass :: run
  end type
  type(step), volatile :: steps(0:2)
  real(8) :: values(8)
  integer :: k

  steps(0)%run => relax
  steps(1)%run => smooth
  steps(2)%run => legacy
  values = sink
  do k = 1, rounds
    call steps(mod(k, 3))%run(k)
    values(1) = norm(values(1:mod(k, 8) + 1))
    if (mod(k, 2) == 0) call older(k)
    call inner(k)
  end do
  print '(a, i0, a)', 'kept ', calls(1), ' heat::relax', 'kept ', calls(1), ' RELAX', &
    'kept ', calls(2), ' smooth', 'free ', calls(3), ' heat::norm', 'kept ', calls(4), ' legacy', &
    'free ', calls(5), ' older', 'free ', calls(6), ' inner', 'free ', calls(6), ' demo::inner', &
    'free ', 1, ' demo'
contains
  subroutine inner(j)
    integer, intent(in) :: j
    calls(6) = calls(6) + 1
    sink = sink - exp(-1.0d0 * j)
  end subroutine
end program
