program heat
  real(8) :: rod(1000) = 0
  character(4096) :: gate
  integer :: step
  logical :: is_open = .false.
  call get_command_argument(1, gate)
  rod(500) = 1
  do step = 1, 2000
    rod(2:999) = (rod(1:998) + 2 * rod(2:999) + rod(3:1000)) / 4
    if (mod(step, 500) == 0) print *, step, rod(500)
    if (step == 1000) then
      print *, "at the gate"
      flush (6)
      do while (.not. is_open)
        inquire (file=trim(gate), exist=is_open)
        if (.not. is_open) call sleep(1)
      end do
    end if
  end do
end program
